package pod

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// listTime bounds the look for rotated files, which the log can do without.
const listTime = 5 * time.Second

// rotatedLink finds the rotated logs of a container's first start in the
// kubelet's listing of a folder. Their names end in the time of the rotation.
var rotatedLink = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`href="(0\.log\.\d{8}-\d{6}(?:\.gz)?)"`) })

// logFolder opens a file in a container's folder of logs on its node, or with "" the listing.
type logFolder func(ctx context.Context, name string) (io.ReadCloser, error)

// logFolder goes through the kubelet's server of /var/log, which is all that
// offers rotated files. It may be switched off, or the user may lack the right.
func (r *Runner) logFolder(state State) logFolder {
	return func(ctx context.Context, name string) (io.ReadCloser, error) {
		path := fmt.Sprintf("/api/v1/nodes/%s/proxy/logs/pods/%s_%s_%s/%s/%s",
			state.Node, r.Run.Namespace, r.Run.Name, state.uid, state.Witness, name)
		return r.Client.API.REST().Get().AbsPath(path).Stream(ctx)
	}
}

// rotated lists the files that the kubelet has rotated away, oldest first.
func (open logFolder) rotated(ctx context.Context) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTime)
	defer cancel()
	answer, err := open(ctx, "")
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	listing, err := io.ReadAll(io.LimitReader(answer, 1<<20))
	for _, link := range rotatedLink().FindAllSubmatch(listing, -1) {
		names = append(names, string(link[1]))
	}
	slices.Sort(names)
	// While a file is being compressed, both forms are there.
	return slices.CompactFunc(names, func(a, b string) bool { return a == b+".gz" || b == a+".gz" }), err
}

// copyRotated gives the copier one rotated file, as if the kubelet had answered with it.
func (open logFolder) copyRotated(ctx context.Context, name string, copier *logCopier) error {
	answer, err := open(ctx, name)
	if err != nil {
		return err
	}
	defer answer.Close()
	var file io.Reader = answer
	if strings.HasSuffix(name, ".gz") {
		if file, err = gzip.NewReader(answer); err != nil {
			return err
		}
	}
	return copier.copy(&criReader{entries: bufio.NewReader(file)})
}

// criReader turns a runtime's log file into the kubelet's answer. Each entry is
// "TIME STREAM TAG TEXT", and the tag P says that the next entry continues its line.
type criReader struct {
	entries *bufio.Reader
	ready   bytes.Buffer
	midLine bool
}

func (r *criReader) Read(into []byte) (int, error) {
	for r.ready.Len() == 0 {
		entry, err := r.entries.ReadBytes('\n')
		if err != nil {
			return 0, err
		}
		fields := bytes.SplitN(entry, []byte(" "), 4)
		if len(fields) < 4 {
			return 0, errors.New("the file is not in the format of CRI")
		}
		stamp, tag, text := fields[0], fields[2], fields[3]
		if !r.midLine {
			r.ready.Write(stamp)
			r.ready.WriteByte(' ')
		}
		if r.midLine = bytes.HasPrefix(tag, []byte("P")); r.midLine {
			text = text[:len(text)-1]
		}
		r.ready.Write(text)
	}
	return r.ready.Read(into)
}
