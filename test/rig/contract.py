"""What every converging state promises."""


def check_contract(client, fun, name, observe, **args):
    """A dry run changes nothing and predicts; the call makes it so; a second call reports nothing.

    observe() returns whatever the state acts on, in a form that can be compared. Returns the result
    of the call that made the changes.
    """
    before = observe()
    predicted = client.call(fun, name, test=True, **args)
    assert predicted.result is None, predicted
    assert predicted.changes
    assert observe() == before

    made = client.call(fun, name, **args)
    assert made.result is True, made
    assert made.changes == predicted.changes
    after = observe()
    assert after != before

    for test in (True, False):
        again = client.call(fun, name, test=test, **args)
        assert (again.result, again.changes) == (True, {}), again
    assert observe() == after
    return made
