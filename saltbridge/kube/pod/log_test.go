package pod

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var logStart = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// stamped returns a line as the kubelet sends it.
func stamped(second int, text string) string {
	return logStart.Add(time.Duration(second)*time.Second).Format("2006-01-02T15:04:05.000000000Z") + " " + text
}

func TestALogThatBreaksAnywhereIsJoinedByteForByte(t *testing.T) {
	// Two streams share the file, so its timestamps can repeat and go back.
	texts := []string{"a b\n", "a b\n", "\n", "\xff\r\n", strings.Repeat("é", 70000) + "\n", "no end"}
	var answer string
	for i, second := range []int{1, 1, 3, 2, 4, 4} {
		answer += stamped(second, texts[i])
	}
	for cut := 0; cut < len(answer); cut++ {
		if cut > 200 && cut < len(answer)-50 && cut%9973 != 0 {
			continue
		}
		var saved strings.Builder
		copier := logCopier{destination: &saved}
		broken := copier.copy(io.MultiReader(strings.NewReader(answer[:cut]), iotest.ErrReader(io.ErrUnexpectedEOF)))
		whole := copier.copy(strings.NewReader(answer))
		if broken == nil || whole != nil || copier.rotated || saved.String() != strings.Join(texts, "") {
			t.Fatalf("cut at %d: got %v, %v, rotated %v, %.80q", cut, broken, whole, copier.rotated, saved.String())
		}
	}
}

type builderFile struct{ strings.Builder }

func (*builderFile) Close() error { return nil }

func TestALogSaysWhenAPartMayBeMissing(t *testing.T) {
	burst := strings.Repeat("x", burstSize) + "\n"
	for name, test := range map[string]struct {
		// followed is what was read while the container ran, and last the answer at the end.
		followed, last    string
		opened, finished  int
		wantLog, wantGaps string
	}{
		"whole":            {stamped(20, "a\n"), stamped(20, "a\n") + stamped(21, "b\n"), 1, 30, "a\nb\n", "[]"},
		"rotated":          {stamped(1, "a\n") + stamped(2, "b\n"), stamped(2, "b\n") + stamped(3, "c\n"), 1, 30, "a\nb\nc\n", "rotated it"},
		"rotated and idle": {stamped(1, "a\n"), "", 1, 30, "a\n", "rotated it"},
		"late":             {"", stamped(20, "z\n"), 25, 30, "z\n", "not followed from the start"},
		"late but first":   {"", stamped(0, "a\n"), 25, 30, "a\n", "[]"},
		"late but short":   {"", "", 25, 1, "", "[]"},
		"burst at the end": {"", stamped(9, burst), 1, 9, burst, "during a burst"},
		"burst before":     {"", stamped(8, burst), 1, 9, burst, "[]"},
		"kubelet's error":  {stamped(1, "a\n"), "unable to retrieve container logs", 1, 9, "a\n", "its end could not be read"},
	} {
		file := &builderFile{}
		f := &follower{
			folder: folderOf(nil), file: file, opened: logStart.Add(time.Duration(test.opened) * time.Second),
			open: func(context.Context, bool) (io.ReadCloser, error) {
				return io.NopCloser(strings.NewReader(test.last)), nil
			},
			retry: func(_ context.Context, attempt func() error) error { return attempt() },
		}
		f.copier.destination = file
		if err := f.copier.copy(strings.NewReader(test.followed)); err != nil {
			t.Fatal(err)
		}
		ended := &corev1.ContainerStateTerminated{
			StartedAt: metav1.NewTime(logStart), FinishedAt: metav1.NewTime(logStart.Add(time.Duration(test.finished) * time.Second)),
		}
		gaps := f.finish(t.Context(), corev1.ContainerStatus{ContainerID: "containerd://a", State: corev1.ContainerState{Terminated: ended}})
		if file.String() != test.wantLog || len(gaps) > 1 || !strings.Contains(fmt.Sprint(gaps), test.wantGaps) {
			t.Errorf("%s: got %.40q and %q", name, file.String(), gaps)
		}
	}
}

// folderOf serves files as the kubelet does.
func folderOf(files map[string]string) logFolder {
	return func(_ context.Context, name string) (io.ReadCloser, error) {
		text, found := files[name]
		if !found {
			return nil, errors.New("not served")
		}
		return io.NopCloser(strings.NewReader(text)), nil
	}
}

func TestWhatWasRotatedAwayBeforeTheFirstReadIsRecovered(t *testing.T) {
	const older, newer = "0.log.20300101-000001", "0.log.20300101-000002"
	var packed strings.Builder
	packer := gzip.NewWriter(&packed)
	fmt.Fprint(packer, stamped(0, "stdout P a b\n"), stamped(0, "stdout F c\n"), stamped(0, "stderr F \n"))
	if err := packer.Close(); err != nil {
		t.Fatal(err)
	}
	files := map[string]string{older + ".gz": packed.String(), newer: stamped(1, "stdout F d\n")}
	for name, test := range map[string]struct {
		listed                   []string
		answer, wantLog, wantGap string
	}{
		"none":               {[]string{"0.log"}, stamped(2, "e\n"), "e\n", "[]"},
		"two":                {[]string{newer, older + ".gz", "0.log"}, stamped(2, "e\n"), "a bc\n\nd\ne\n", "rotated it"},
		"being compressed":   {[]string{newer, newer + ".gz", newer + ".tmp"}, stamped(2, "e\n"), "d\ne\n", "rotated it"},
		"silent since":       {[]string{newer}, "", "d\n", "rotated it"},
		"just after opening": {[]string{newer}, stamped(1, "d\n") + stamped(2, "e\n"), "d\ne\n", "rotated it"},
		"gone":               {[]string{older}, stamped(2, "e\n"), "e\n", "could not be read"},
	} {
		files[""] = ""
		for _, listed := range test.listed {
			files[""] += fmt.Sprintf("<a href=%q>%[1]s</a>\n", listed)
		}
		file := &builderFile{}
		f := &follower{
			folder: folderOf(files), file: file, opened: logStart,
			open: func(context.Context, bool) (io.ReadCloser, error) {
				return io.NopCloser(strings.NewReader(test.answer)), nil
			},
			retry: func(_ context.Context, attempt func() error) error { return attempt() },
		}
		f.copier.destination = file
		gaps := f.finish(t.Context(), corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}})
		if file.String() != test.wantLog || len(gaps) > 1 || !strings.Contains(fmt.Sprint(gaps), test.wantGap) {
			t.Errorf("%s: got %q and %q", name, file.String(), gaps)
		}
	}
}
