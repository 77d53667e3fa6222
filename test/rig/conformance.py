"""A stand-in for the Kubernetes conformance image.

It takes the real image's variables, writes its files and ends as Ginkgo 2 does, but its specs are
these names. One of them needs a readable KUBECONFIG, if that is set. The variable STAND_IN picks a fault:
"fail", "crash" (no verdict, no files), "silent" (the same with exit code 0) or "hang" (until SIGINT).
"""

from rig import images

DNS = "[sig-network] DNS should provide DNS for services [Conformance]"
SPECS = [
    "[sig-api-machinery] Discovery should reach the server [Conformance]",
    "[sig-apps] Daemon set [Serial] should roll back [Conformance]",
    DNS,
    "[sig-storage] Volumes should be resized",
]

RUNNER = r"""#!/bin/sh
results=${RESULTS_DIR:-/tmp/results}
cd "$results" || exit 1
echo "KUBECONFIG=$KUBECONFIG E2E_EXTRA_ARGS=$E2E_EXTRA_ARGS E2E_PARALLEL=$E2E_PARALLEL"
case $STAND_IN in
crash) echo 'panic: runtime error' >&2; exit 2 ;;
silent) exit 0 ;;
hang)
    trap '' TERM
    trap 'echo "Interrupted by User" | tee e2e.log; exit 1' INT
    touch "${STAND_IN_READY:-/dev/null}"
    while :; do sleep 1 & wait; done ;;
esac

grep -E -e "${E2E_FOCUS:-\[Conformance\]}" /specs | grep -vE -e "${E2E_SKIP:-^$}" >/tmp/chosen
: >/tmp/failed
[ "$STAND_IN" != fail ] || grep DNS /tmp/chosen >>/tmp/failed
[ -z "$KUBECONFIG" ] || grep -q clusters "$KUBECONFIG" || grep Discovery /tmp/chosen >>/tmp/failed
total=$(wc -l </specs) ran=$(wc -l </tmp/chosen) failed=$(wc -l </tmp/failed)
counts="$((ran - failed)) Passed | $failed Failed | 0 Pending | $((total - ran)) Skipped"

{
    echo '<testsuites><testsuite name="Kubernetes e2e suite">'
    grep -vxFf /tmp/failed /tmp/chosen | sed 's|.*|<testcase name="[It] &"/>|'
    sed 's|.*|<testcase name="[It] &"><failure type="failed"/></testcase>|' /tmp/failed
    echo '</testsuite></testsuites>'
} >junit_01.xml
{
    [ "$failed" = 0 ] || { echo "Summarizing $failed Failures:"; sed 's/^/  [FAIL] /' /tmp/failed; }
    echo "Ran $ran of $total Specs in 0.001 seconds"
    if [ "$failed" = 0 ]; then
        printf 'SUCCESS! -- %s\nTest Suite Passed\n' "$counts"
    else
        printf 'FAIL! -- %s\nTest Suite Failed\n' "$counts"
    fi
} | tee e2e.log
tar -czf e2e.tar.gz e2e.log junit_01.xml
printf %s "$results/e2e.tar.gz" >done
[ "$failed" = 0 ]
"""


def image():
    layer = [images.file("runner", RUNNER), images.file("specs", "".join(f"{spec}\n" for spec in SPECS))]
    return images.busybox(layer, Entrypoint=["/runner"])
