package install

import (
	"maps"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/install/fault"
)

// replacedTool is a host where the second revision of a release has replaced bin/tool.
func replacedTool(t *testing.T, original string, with tree) *host {
	h := newHost(t)
	h.put(tree{"bin": "dir 755", "bin/tool": original})
	h.part("", "bin", "i:1", tree{"other": "file 644 x"})
	wanted := tree{"other": "file 644 x"}
	maps.Copy(wanted, with)
	h.part("", "bin", "i:2", wanted)
	return h
}

var (
	ourTool = tree{"tool": "file 755 ours"}
	ourDir  = tree{"tool": "dir 755", "tool/x": "file 644 x"}
	// removals both end the receipt of bin/tool.
	removals = map[string]func(*host) Outcome{
		"uninstall":        func(h *host) Outcome { return h.uninstall(Removal{Path: "bin/tool"}) },
		"release rollback": func(h *host) Outcome { return h.apply(h.planReturn("", "")) },
	}
)

// rescued checks that a warning names a copy of the original, and that it outlasts a prune.
func (h *host) rescued(outcome Outcome, content string) {
	h.Helper()
	h.prune(time.Now())
	named := regexp.MustCompile(`is kept at (\S+),`).FindStringSubmatch(strings.Join(outcome.Warnings, "\n"))
	if named == nil {
		h.Fatalf("no warning names the original's copy: %q", outcome.Warnings)
	}
	text, err := os.ReadFile(named[1])
	h.must(err)
	h.equal("the copy", content, string(text))
}

func TestAnOriginalComesBackWhereTheInstalledFileIsGone(t *testing.T) {
	for _, remove := range removals {
		for _, original := range []string{"file 700 theirs", "link other"} {
			for _, installed := range []tree{ourTool, ourDir} {
				h := replacedTool(t, original, installed)
				h.must(os.RemoveAll(h.path("bin/tool")))
				h.changed(remove(h), "bin/tool")
				h.holds(tree{"bin": "dir 755", "bin/other": "file 644 x", "bin/tool": original})
			}
		}
	}
}

func TestRollingBackAnUninstallSparesAnOriginalThatFilledAGap(t *testing.T) {
	h := replacedTool(t, "file 700 theirs", ourTool)
	h.must(os.Remove(h.path("bin/tool")))
	h.uninstall(Removal{Release: "app"})
	h.rollback("bin")
	h.holds(tree{"bin": "dir 755", "bin/other": "file 644 x", "bin/tool": "file 700 theirs"})
}

func TestAnOriginalThatCannotComeBackIsRescued(t *testing.T) {
	for name, c := range map[string]struct {
		installed tree
		meddle    func(*host)
	}{
		"edited":           {ourTool, func(h *host) { h.put(tree{"bin/tool": "file 755 edited"}) }},
		"directory in use": {ourDir, func(h *host) { h.put(tree{"bin/tool/data": "file 644 x"}) }},
		"parent gone":      {ourTool, func(h *host) { h.must(os.RemoveAll(h.path("bin"))) }},
	} {
		for how, remove := range removals {
			t.Run(name+" "+how, func(t *testing.T) {
				h := replacedTool(t, "file 700 theirs", c.installed)
				c.meddle(h)
				h.rescued(remove(h), "theirs")
				_, err := h.in.PlanUninstall(h.Context(), Removal{Path: h.path("bin/tool")})
				h.fails(err, fault.NoChange, "")
			})
		}
	}
}

func TestTheWarningHasTheTargetOfAnOriginalLink(t *testing.T) {
	h := replacedTool(t, "link other", ourTool)
	h.put(tree{"bin/tool": "file 755 edited"})
	warnings := h.uninstall(Removal{Path: "bin/tool"}).Warnings
	h.warned(Outcome{Warnings: warnings[1:]}, "was a link to other")
}

func TestAFileThatAnUninstallLeftIsTheNextOriginal(t *testing.T) {
	h := replacedTool(t, "file 700 theirs", ourTool)
	h.put(tree{"bin/tool": "file 755 edited"})
	first := h.uninstall(Removal{Path: "bin"})
	h.install("bin", "me", ourTool)
	h.uninstall(Removal{Path: "bin"})
	h.holds(tree{"bin": "dir 755", "bin/tool": "file 755 edited"})
	h.rescued(first, "theirs")
}

func TestCleanRescuesAnOriginal(t *testing.T) {
	h := replacedTool(t, "file 700 theirs", ourTool)
	cleaned := h.part("", "bin", "i:3", tree{"other": "file 644 x"})
	// Any uninstall drops the originals that no receipt names.
	h.install("elsewhere", "me", file("x"))
	h.uninstall(Removal{Path: "elsewhere"})
	h.rollback("bin")
	h.uninstall(Removal{Path: "bin"})
	h.holds(tree{"bin": "dir 755", "bin/tool": "file 700 theirs"})
	h.rescued(cleaned, "theirs")
}

func TestARollbackToAMissingFileRescuesItsOriginal(t *testing.T) {
	h := newHost(t)
	h.put(tree{"tool": "file 700 theirs"})
	h.install("tool", "me", file("1"))
	h.must(os.Remove(h.path("tool")))
	h.install("tool", "me", file("2"))
	h.rescued(h.rollback("tool"), "theirs")
}

func TestNoCrashLosesAnOriginalThatIsBeingRescued(t *testing.T) {
	for step, done := 0, false; !done; step++ {
		h := replacedTool(t, "file 700 theirs", ourTool)
		h.put(tree{"bin/tool": "file 755 edited"})
		plan := h.planUninstall(Removal{Path: "bin"})
		id, err := h.applyWith(plan, crashAt(step))
		done = err == nil && len(plan.Warnings) == 2 // a third says that tidying up failed
		h.must(h.in.Settle(h.Context(), h.path("bin")))
		if !h.committed(id) {
			h.uninstall(Removal{Path: "bin"})
		}
		h.rescued(plan.Outcome, "theirs")
	}
}
