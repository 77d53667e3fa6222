package service

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// UnitsUsing names the services that run one of the files, as a program, a
// library or an argument, and those whose entries list it or a directory above it.
func (l Ledger) UnitsUsing(paths []string) []string {
	files, dirs := map[string]bool{}, map[string]bool{}
	resolve := parentResolver{}
	for _, path := range paths {
		path = resolve.of(path)
		files[path] = true
		for dir := filepath.Dir(path); !dirs[dir]; dir = filepath.Dir(dir) {
			dirs[dir] = true
		}
	}
	units := map[string]bool{}
	processes, _ := os.ReadDir("/proc") // without it, the entries are all there is to go by
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		uses := func(path string) bool {
			return filepath.IsAbs(path) && files[resolve.of(path)] && seesHostPath(pid, path)
		}
		if unit := serviceOf(pid); unit != "" && !units[unit] && slices.ContainsFunc(filesOf(pid), uses) {
			units[unit] = true
		}
	}
	entries, _ := filepath.Glob(l.path("*"))
	for _, entry := range entries {
		in := &Inspection{path: entry}
		if in.load() != nil {
			continue
		}
		for path := range merged(in.stored.Files, in.stored.Optional) {
			if path = resolve.of(path); files[path] || dirs[path] {
				units[strings.TrimSuffix(filepath.Base(entry), ".json")] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(units))
}

// parentResolver follows the links in the directories of paths, each one once.
type parentResolver map[string]string

func (known parentResolver) of(path string) string {
	dir := filepath.Dir(path)
	if known[dir] == "" {
		resolved, err := filepath.EvalSymlinks(dir)
		if err != nil {
			resolved = dir
		}
		known[dir] = resolved
	}
	return filepath.Join(known[dir], filepath.Base(path))
}

// serviceOf is empty for a process of a session, a user's manager or a container's scope.
func serviceOf(pid int) string {
	text, _ := os.ReadFile(procPath(pid, "cgroup"))
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "0::") && !strings.Contains(line, ":name=systemd:") {
			continue
		}
		for name := range strings.SplitSeq(strings.TrimSpace(line), "/") {
			if strings.HasSuffix(name, ".service") && !strings.HasPrefix(name, "user@") {
				return name
			}
		}
	}
	return ""
}

// filesOf lists what a process has mapped, and the paths on its command line. A
// client of saltbridge names files without running them.
func filesOf(pid int) (paths []string) {
	text, _ := os.ReadFile(procPath(pid, "maps"))
	for line := range strings.Lines(string(text)) {
		if start := strings.IndexByte(line, '/'); start >= 0 {
			paths = append(paths, strings.TrimSuffix(strings.TrimSpace(line[start:]), " (deleted)"))
		}
	}
	words := commandLine(pid)
	if slices.Contains(words, "rollback") || slices.Contains(words, "uninstall") ||
		slices.Contains(words, "saltbridge.rollback") || slices.Contains(words, "saltbridge.uninstall") {
		return paths
	}
	for _, word := range words {
		_, value, _ := strings.Cut(word, "=")
		paths = append(paths, word, value)
	}
	return slices.Compact(paths)
}

// seesHostPath is false for a process in a container that has a file of its own there.
func seesHostPath(pid int, path string) bool {
	ours, ourErr := os.Stat(filepath.Dir(path))
	theirs, theirErr := os.Stat(procPath(pid, "root") + filepath.Dir(path))
	return ourErr != nil && theirErr != nil || ourErr == nil && theirErr == nil && os.SameFile(ours, theirs)
}
