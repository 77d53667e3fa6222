"""The real cosign, always offline and with no transparency log."""

import os

from rig.process import TOOLS, needs


class Signer:
    """A key pair in `folder`. `public` is the path of its public key.

    `private` is a key that another tool made.
    """

    def __init__(self, netns, folder, private=None):
        self.netns, self.folder = netns, folder
        self.public = folder / "cosign.pub"
        folder.mkdir(parents=True, exist_ok=True)
        if private:
            self.cosign("import-key-pair", "--key", private, "--output-key-prefix=cosign")
        else:
            self.cosign("generate-key-pair")

    def cosign(self, *words):
        program = needs(TOOLS / "cosign-3/bin/cosign", "install micromamba, and run `make tools`")
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "COSIGN_PASSWORD": ""}
        return self.netns.run([program, *words], cwd=self.folder, env=env).stdout

    def sign(self, reference, *words, bundle=True):
        """Signs in cosign 3's format, or with bundle=False in the old one."""
        self.cosign("sign", *self._offline(bundle), *words, reference)
        return reference

    def attest(self, reference):
        """Adds a signed statement that is about the image, and is no signature of it."""
        (self.folder / "predicate.json").write_text('{"scanned": true}')
        self.cosign("attest", *self._offline(True), "--predicate=predicate.json", reference)

    @staticmethod
    def _offline(bundle):
        return [
            *("--yes", "--key=cosign.key", "--use-signing-config=false", "--tlog-upload=false"),
            *("--allow-insecure-registry", f"--new-bundle-format={str(bundle).lower()}"),
        ]
