package job

import (
	"os"

	"golang.org/x/sys/unix"
)

const reserveBytes = 2 << 20

// reserve is a file that holds disk space for the records of a job that ends,
// or must run, when the disk is full.
type reserve string

// fill is best effort, and takes nothing from a disk that is nearly full.
func (r reserve) fill() {
	if info, err := os.Stat(string(r)); err == nil && info.Size() == reserveBytes {
		return
	}
	file, err := os.OpenFile(string(r), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if free(string(r)) > 2*reserveBytes {
		_ = unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes)
	}
}

// spendIfLow frees the space when less than as much is left.
func (r reserve) spendIfLow() {
	if free(string(r)) < reserveBytes {
		_ = os.Truncate(string(r), 0) // without a reserve there is nothing to free
	}
}

func free(path string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return 0
	}
	return int64(stat.Bavail) * stat.Bsize
}
