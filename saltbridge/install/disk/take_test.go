package disk

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// defaultACL gives the user 1234 access to a directory's new files.
const defaultACL = "\x02\x00\x00\x00" + "\x01\x00\x07\x00\xff\xff\xff\xff" + "\x02\x00\x07\x00\xd2\x04\x00\x00" +
	"\x04\x00\x05\x00\xff\xff\xff\xff" + "\x10\x00\x07\x00\xff\xff\xff\xff" + "\x20\x00\x05\x00\xff\xff\xff\xff"

func addFlag(t *testing.T, path string, flag uint32) {
	dir, err := os.Open(path)
	must(t, err)
	defer dir.Close()
	flags, err := flagsOf(dir)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags|flag)))
}

func TestAFileIsTakenOnlyWhereWritingWouldGiveTheSame(t *testing.T) {
	const noDump = 0x40
	var filesystem unix.Statfs_t
	must(t, unix.Statfs(t.TempDir(), &filesystem))
	if attributes, _ := unix.Listxattr(t.TempDir(), nil); uint32(filesystem.Type) != unix.EXT4_SUPER_MAGIC || attributes > 0 {
		t.Skip("the folder for temporary files is not on ext4, or has labels")
	}
	for name, c := range map[string]struct {
		prepare func(from string, to *string)
		taken   bool
	}{
		"alike": {func(string, *string) {}, true},
		"an ACL": {prepare: func(_ string, to *string) {
			must(t, unix.Setxattr(*to, "system.posix_acl_default", []byte(defaultACL), 0))
		}},
		"a flag":           {prepare: func(_ string, to *string) { addFlag(t, *to, noDump) }},
		"another disk":     {prepare: func(_ string, to *string) { *to = inMemory(t) }},
		"its own label":    {prepare: func(from string, _ *string) { must(t, unix.Setxattr(from, "user.label", []byte("cache"), 0)) }},
		"a name elsewhere": {prepare: func(from string, _ *string) { must(t, os.Link(from, from+"2")) }},
	} {
		var d Writer
		from, to, start := filepath.Join(t.TempDir(), "cached"), t.TempDir(), time.Now().Add(-time.Minute)
		must(t, os.WriteFile(from, []byte("content"), 0o600))
		must(t, os.Chtimes(from, start.Add(-time.Hour), start.Add(-time.Hour)))
		c.prepare(from, &to)
		empty, err := d.Create(filepath.Join(to, "new"))
		must(t, err)
		taken, err := d.TakeInstead(empty, from)
		must(t, err)
		must(t, empty.Close())

		now, err := os.Stat(empty.Name())
		must(t, err)
		_, err = os.Stat(from)
		if taken != c.taken || (now.Size() > 0) != taken || os.IsNotExist(err) != taken || now.ModTime().Before(start) {
			t.Errorf("%s: taken is %v, with %d bytes from %v; the source gives %v", name, taken, now.Size(), now.ModTime(), err)
		}
	}
}
