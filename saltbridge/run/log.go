package run

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

const (
	// DefaultLogLimit is the size at which a log stops growing.
	DefaultLogLimit = 256 << 20
	// MinLogLimit leaves room for a start, and for an end of TailSize.
	MinLogLimit = 4 * TailSize

	// longestEnd is the most of a log's end that is held in memory.
	longestEnd = 4 << 20
	// roomInterval is how much is written between looks at the disk's free space.
	roomInterval = 256 << 10

	gapNote = "\n[saltbridge dropped %d bytes here]\n"
	// gapNoteRoom holds the note with any number.
	gapNoteRoom = 64
)

// Log is a file that stops growing at its limit, once it is as large as the
// space that is left on its disk, or when a write fails. From then on it holds
// the end of the stream in memory, and Close puts that in the place of the
// file's last part, after a line that says how much was dropped.
type Log struct {
	file  *os.File
	limit int64
	// size is the file's, and total that of the whole stream.
	size, total int64
	// nextLook is the size at which the free space is checked again.
	nextLook int64

	// end is nil while the file grows. It then holds the last endSize bytes.
	end     *bytes.Buffer
	endSize int
	// startSize is how much of the file stays, once end is set.
	startSize int64
	dropped   int64
}

// CreateLog replaces the file at path. A limit of 0 stands for DefaultLogLimit.
func CreateLog(path string, limit int64) (*Log, error) { return openLog(path, limit, os.O_TRUNC) }

// AppendLog continues the file at path, or creates it.
func AppendLog(path string, limit int64) (*Log, error) { return openLog(path, limit, 0) }

func openLog(path string, limit int64, flag int) (*Log, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|flag, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot save the log: %w", err)
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, fmt.Errorf("cannot save the log: %w", errors.Join(err, file.Close()))
	}
	if limit == 0 {
		limit = DefaultLogLimit
	}
	return &Log{file: file, limit: max(limit, MinLogLimit), size: size, total: size, nextLook: size + roomInterval}, nil
}

// Write never fails, so that a full disk does not stall the program that prints.
func (l *Log) Write(data []byte) (int, error) {
	l.total += int64(len(data))
	rest := data
	for l.end == nil && len(rest) > 0 {
		written, err := l.file.Write(rest[:min(int64(len(rest)), l.room())])
		l.size, rest = l.size+int64(written), rest[written:]
		if err != nil || written == 0 {
			l.stopGrowing()
		}
	}
	if l.end != nil {
		l.end.Write(rest)
		l.end.Next(max(0, l.end.Len()-l.endSize))
	}
	return len(data), nil
}

// room returns how much may be written before it is asked again.
func (l *Log) room() int64 {
	if l.size >= l.nextLook {
		var disk syscall.Statfs_t
		// A file system without a size, such as ramfs, reports no blocks.
		known := syscall.Fstatfs(int(l.file.Fd()), &disk) == nil && disk.Blocks > 0
		if known && disk.Bavail*uint64(disk.Bsize) < uint64(l.size) {
			return 0
		}
		l.nextLook = l.size + roomInterval
	}
	return max(0, min(l.limit, l.nextLook)-l.size)
}

// stopGrowing divides the space that the file has between the start and the
// end, so that Close needs no more.
func (l *Log) stopGrowing() {
	startSize, endSize := divide(l.size)
	l.startSize, l.endSize = startSize, int(endSize)
	l.end = &bytes.Buffer{}
	if _, err := l.end.ReadFrom(io.NewSectionReader(l.file, l.size-int64(l.endSize), int64(l.endSize))); err != nil {
		l.end.Reset()
	}
}

func divide(size int64) (startSize, endSize int64) {
	endSize = min(size/2, longestEnd)
	return max(0, size-endSize-gapNoteRoom), endSize
}

// Close completes the file.
func (l *Log) Close() error {
	var err error
	if l.end != nil {
		l.dropped = l.total - l.startSize - int64(l.end.Len())
		last := append(fmt.Appendf(nil, gapNote, l.dropped), l.end.Bytes()...)
		if _, err = l.file.WriteAt(last, l.startSize); err != nil {
			l.dropped, last = l.total-l.startSize, nil
		}
		l.size = l.startSize + int64(len(last))
		err = errors.Join(err, l.file.Truncate(l.size))
	}
	if err = errors.Join(err, l.file.Close()); err != nil {
		return fmt.Errorf("cannot save the log: %w", err)
	}
	return nil
}

// Dropped returns, after Close, how many bytes of the stream the file lacks.
func (l *Log) Dropped() int64 { return l.dropped }

// Size returns the size of the file.
func (l *Log) Size() int64 { return l.size }

// DroppedWarning tells a user why a stream, such as "stdout", is not whole.
func DroppedWarning(stream string, dropped int64) string {
	return fmt.Sprintf("%d bytes were dropped from the middle of the saved %s, which reached its size limit or ran short of disk space", dropped, stream)
}
