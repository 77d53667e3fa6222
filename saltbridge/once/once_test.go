package once

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/durable"
)

// newStore has a history in which every job whose id starts with "named" ran as "migrate".
func newStore(t *testing.T) Store {
	return Store{Dir: t.TempDir(), Key: []byte("key"), NameOf: func(job string) (string, string) {
		if strings.HasPrefix(job, "named") {
			return "run", "migrate"
		}
		return "", ""
	}}
}

func guard(s Store, digest string) *Guard {
	return &Guard{Store: s, Run: Run{Function: "run", Name: "migrate", Digest: digest}, Job: "job-" + digest}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// call does what an operation does, and reports whether the work ran. A run's
// token of format 1 is its digest.
func call(t *testing.T, g *Guard, succeeds bool) (ran bool) {
	t.Helper()
	standing, err := g.Standing(Format1{Token: g.Run.Digest})
	must(t, err)
	if standing != nil {
		return false
	}
	must(t, g.Begin())
	if succeeds {
		_, err = g.Store.Succeeded(g.Run, g.Job)
		must(t, err)
	}
	return true
}

func expectRuns(t *testing.T, s Store, digests, want string) {
	t.Helper()
	var ran []string
	for digest := range strings.FieldsSeq(digests) {
		if call(t, guard(s, digest), true) {
			ran = append(ran, digest)
		}
	}
	if got := strings.Join(ran, " "); got != want {
		t.Errorf("of %q these ran: %q, want %q", digests, got, want)
	}
}

func writeFormat1(t *testing.T, s Store, token, job, day string) {
	text := `{"format":1,"job":"` + job + `","finished":"2026-01-` + day + `T00:00:00Z"}`
	must(t, os.WriteFile(filepath.Join(s.Dir, token+".json"), []byte(text), 0o600))
}

func TestOnlyTheLastSuccessStands(t *testing.T) {
	s := newStore(t)
	expectRuns(t, s, "v1 v1 v2 v2 v1 v1", "v1 v2 v1")
	call(t, guard(s, "broken"), false)
	expectRuns(t, s, "v1", "")
}

func TestAKeyAloneDecides(t *testing.T) {
	s := newStore(t)
	for i, step := range []struct {
		key, digest string
		runs        bool
	}{{"1", "a", true}, {"1", "b", false}, {"2", "a", true}, {"", "a", false}, {"", "b", true}} {
		g := guard(s, step.digest)
		if g.Run.Key = step.key; call(t, g, true) != step.runs {
			t.Errorf("step %d: want runs=%v", i, step.runs)
		}
	}
}

func TestAFiredWatchStaysDueUntilARunSucceeds(t *testing.T) {
	s := newStore(t)
	writeFormat1(t, s, "v1", "old", "01")
	must(t, guard(s, "v1").NoteTrigger())
	if !call(t, guard(s, "v2"), false) {
		t.Error("the watch was lost")
	}
	expectRuns(t, s, "v1 v1", "v1")
}

func TestFormat1IsMigrated(t *testing.T) {
	s := newStore(t)
	writeFormat1(t, s, "v1", "gone-1", "01")
	writeFormat1(t, s, "v2", "gone-2", "02")
	expectRuns(t, s, "v2 v2 v1", "v1")

	s = newStore(t)
	writeFormat1(t, s, "v1", "named-1", "01")
	writeFormat1(t, s, "v2", "named-2", "02")
	expectRuns(t, s, "v1 v2", "v1 v2")
}

func TestFormat1FromBeforeTheClusterDoesNotStand(t *testing.T) {
	s := newStore(t)
	writeFormat1(t, s, "v1", "gone", "01")
	if standing, err := guard(s, "v1").Standing(Format1{Token: "v1", NotBefore: time.Now()}); standing != nil || err != nil {
		t.Errorf("got %v, %v", standing, err)
	}
}

func TestForgettingReachesEveryKindOfRecord(t *testing.T) {
	for name, prepare := range map[string]func(Store){
		"present":          func(s Store) { call(t, guard(s, "v1"), true) },
		"format 1":         func(s Store) { writeFormat1(t, s, "v1", "named", "01") },
		"format 1 unnamed": func(s Store) { writeFormat1(t, s, "v1", "gone", "01") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t)
			prepare(s)
			if records, unreadable := s.List(); len(records) != 1 || unreadable != nil {
				t.Errorf("listed %v, %v", records, unreadable)
			}
			must(t, s.PlanRemoval("run", "migrate").Apply())
			expectRuns(t, s, "v1 v1", "v1")
		})
	}
}

func TestADamagedRecordStopsTheRunUntilItIsForgotten(t *testing.T) {
	s := newStore(t)
	g := guard(s, "v1")
	call(t, g, true)
	must(t, os.Truncate(s.path(g.Run), 10))
	if _, err := g.Standing(Format1{}); !errors.Is(err, durable.ErrDamaged) || !strings.Contains(err.Error(), s.path(g.Run)) {
		t.Errorf("got %v", err)
	}
	must(t, s.PlanRemoval("run", "migrate").Apply())
	expectRuns(t, s, "v1", "v1")
}

func TestTwoStatesUnderOneNameAreTold(t *testing.T) {
	s := newStore(t)
	_, err := s.Succeeded(Run{Name: "migrate", StateID: "a", RunID: "1"}, "job-1")
	must(t, err)
	if warning, _ := s.Succeeded(Run{Name: "migrate", StateID: "b", RunID: "1"}, "job-2"); !strings.Contains(warning, "share the name") {
		t.Errorf("got %q", warning)
	}
}

// Digests are stored: if this one changes, every host runs its containers again.
func TestDigestIsPinned(t *testing.T) {
	const want = "95fc85c255c53659dfdce6f61fda1261589cc3af7a0ad2bc2a6b4bf313d72b25"
	if got := (Store{Key: []byte("k")}).Digest(map[string]any{"Image": "a", "Command": []string{"b"}}); got != want {
		t.Errorf("got %s", got)
	}
}
