package pod

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

// logCopier joins the kubelet's answers into one log. Each answer starts at the
// beginning of the kubelet's newest file, and has a timestamp before each line.
type logCopier struct {
	destination io.Writer
	writeErr    error
	// received counts the bytes of all answers, and may be read at any time.
	received atomic.Int64

	// fileStart is the first timestamp of the last answer, by which its file is
	// known, and copied is how much of that file's text needs no copying again.
	fileStart time.Time
	copied    int64
	rotated   bool

	// The rest describes what was written.
	firstLine, lastLine      time.Time
	midLine                  bool
	lastSecond, secondBefore int
}

// copy writes what is new in one answer, without the timestamps.
func (c *logCopier) copy(answer io.Reader) error {
	reader := bufio.NewReaderSize(answer, 64<<10)
	var stamp time.Time
	var offset int64
	// After a rotation only the time tells which lines were copied before.
	catchingUp := false
	for atLineStart := true; c.writeErr == nil; {
		piece, err := reader.ReadSlice('\n')
		c.received.Add(int64(len(piece)))
		broken := err != nil && err != io.EOF && !errors.Is(err, bufio.ErrBufferFull)
		if atLineStart && len(piece) > 0 {
			isFirst := stamp.IsZero()
			var ok bool
			if stamp, piece, ok = cutTimestamp(piece); !ok && broken {
				return err
			} else if !ok {
				// The kubelet sends its own errors as the log, with the status 200.
				return errors.New("the kubelet sent an error in place of the log")
			}
			if isFirst && !stamp.Equal(c.fileStart) {
				catchingUp = !c.fileStart.IsZero()
				c.fileStart, c.copied, c.rotated = stamp, 0, c.rotated || catchingUp
			}
			catchingUp = catchingUp && !stamp.After(c.lastLine)
		}
		known := min(max(c.copied-offset, 0), int64(len(piece)))
		if !catchingUp {
			c.write(stamp, piece[known:])
		}
		offset += int64(len(piece))
		c.copied = max(c.copied, offset)
		atLineStart = err == nil
		switch {
		case broken:
			return err
		case err == io.EOF:
			// A file that has shrunk is a new one.
			c.rotated = c.rotated || offset < c.copied
			return c.writeErr
		}
	}
	return c.writeErr
}

func cutTimestamp(line []byte) (stamp time.Time, text []byte, ok bool) {
	prefix, text, found := bytes.Cut(line, []byte(" "))
	stamp, err := time.Parse(time.RFC3339Nano, string(prefix))
	return stamp, text, found && err == nil
}

func (c *logCopier) write(stamp time.Time, text []byte) {
	if len(text) == 0 {
		return
	}
	if _, err := c.destination.Write(text); err != nil {
		c.writeErr = fmt.Errorf("cannot save the log: %w", err)
	}
	if c.firstLine.IsZero() {
		c.firstLine = stamp
	}
	switch elapsed := stamp.Unix() - c.lastLine.Unix(); {
	case elapsed == 1:
		c.lastSecond, c.secondBefore = 0, c.lastSecond
	case elapsed > 1:
		c.lastSecond, c.secondBefore = 0, 0
	}
	c.lastSecond += len(text)
	c.lastLine, c.midLine = stamp, text[len(text)-1] != '\n'
}

// recentBytes is the size of the lines of the log's last two seconds.
func (c *logCopier) recentBytes() int { return c.lastSecond + c.secondBefore }
