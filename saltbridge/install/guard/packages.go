package guard

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/program"
)

// maxPackageList has room for the paths of a very large installation.
const maxPackageList = 256 << 20

// Packages knows the paths of dpkg's and rpm's packages. It reads them when it
// is first asked about one of the system's trees.
type Packages struct {
	seed  maphash.Seed
	paths map[uint64]bool
}

// Own reports whether a resolved path belongs to an installed package.
func (p *Packages) Own(ctx context.Context, path string) (bool, error) {
	if !inSystemTree(path) {
		return false, nil
	}
	if p.paths == nil {
		if err := p.read(ctx); err != nil {
			p.paths = nil
			return false, fmt.Errorf("cannot tell whether a package owns %s: %w", path, err)
		}
	}
	// A package may list /bin/ls for /usr/bin/ls.
	unmerged := strings.TrimPrefix(path, "/usr")
	listed := func(path string) bool { return p.paths[maphash.String(p.seed, path)] }
	return listed(path) || listed(unmerged) && disk.SameDir(filepath.Dir(path), filepath.Dir(unmerged)), nil
}

func (p *Packages) read(ctx context.Context) error {
	p.seed, p.paths = maphash.MakeSeed(), map[uint64]bool{}
	lists, _ := filepath.Glob("/var/lib/dpkg/info/*.list") // the pattern is valid
	for _, list := range lists {
		text, err := os.ReadFile(list)
		if disk.IgnoreAbsent(err) != nil {
			return err
		}
		p.add(text)
	}
	if len(lists) > 0 {
		return nil
	}
	rpm := program.Command{Path: "rpm", Args: []string{"-qa", "--queryformat", `[%{FILENAMES}\n]`}, MaxOutput: maxPackageList}
	text, _, err := rpm.Output(ctx)
	if err != nil && !errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("rpm -qa failed: %w", err)
	}
	p.add(text)
	return nil
}

func (p *Packages) add(lines []byte) {
	for path := range bytes.SplitSeq(lines, []byte("\n")) {
		p.paths[maphash.Bytes(p.seed, path)] = true
	}
}
