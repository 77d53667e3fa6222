package disk

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/wait"
)

// Stamp changes whenever a file does. It leaves out the device, whose number
// may differ after a reboot.
type Stamp struct {
	Inode uint64 `json:"inode"`
	Size  int64  `json:"size"`
	Mtime int64  `json:"mtime"`
	Ctime int64  `json:"ctime"`
}

// StampOf takes a file's stamp from its inode.
func StampOf(stat *unix.Stat_t) Stamp {
	return Stamp{Inode: stat.Ino, Size: stat.Size, Mtime: stat.Mtim.Nano(), Ctime: stat.Ctim.Nano()}
}

func stampOfFile(file *os.File) (Stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return StampOf(&stat), PathError("inspect", file.Name(), err)
}

// SameData ignores ctime, which a link or a rename moves too.
func (s Stamp) SameData(other Stamp) bool {
	return s.Inode == other.Inode && s.Size == other.Size && s.Mtime == other.Mtime
}

// AwaitTick waits until the clock that stamps files has passed ctime. That
// clock moves every few milliseconds, and an edit within the same tick would
// leave the stamp as it is.
func AwaitTick(ctime int64) {
	const longestTick = 20 * time.Millisecond
	passed := func() bool {
		var now unix.Timespec
		err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
		return err != nil || now.Nano() > ctime || time.Duration(ctime-now.Nano()) > longestTick
	}
	if passed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*longestTick)
	defer cancel()
	wait.Every(longestTick/40).Poll(ctx, passed)
}
