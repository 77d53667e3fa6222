package migration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/calico/datastore"
)

// everyState calls visit with each combination of the evidence.
func everyState(visit func(State)) {
	flags := []datastore.Entry{{}, {Key: "k", Value: "true", ModifiedIndex: 9}, {Key: "k", Value: "false", ModifiedIndex: 5}, {Key: "k", Value: "false", ModifiedIndex: 9}}
	for _, phase := range []Phase{NotStarted, Starting, Started, Completing, Completed, Aborted} {
		for _, flag := range flags {
			for _, v3 := range []*datastore.Cluster{nil, {Version: "v2.6.5"}, {Version: "v3.1.3"}, {Ready: true}} {
				for keys := range int64(2) {
					s := State{Record: Record{Phase: phase, ReadyIndex: 5}, V2Ready: flag, V2Version: "v2.6.5", V3: v3, V3Keys: keys}
					if v3 != nil {
						s.V3Keys, s.v3Revision = 1, keys
					}
					visit(s)
					s.v3Created++
					visit(s)
				}
			}
		}
	}
}

func TestNoEvidenceAllowsAnUnsafeStep(t *testing.T) {
	for _, options := range []Options{{}, {Unlock: true}, {IgnoreV3Data: true}, {Unlock: true, IgnoreV3Data: true}} {
		m := &Migration{Options: options}
		ran := map[Step]bool{}
		everyState(func(s State) {
			for _, step := range []Step{Check, Start, Complete, Abort} {
				next, run, _ := m.Decide(step, s)
				if !run {
					continue
				}
				ran[step] = true
				locked := !s.V2Ready.IsTrue()
				for rule, broken := range map[string]bool{
					"nothing runs once v3 is ready":            s.V3Ready(),
					"nothing runs after completion":            s.Record.Phase == Completed,
					"v2 is not revived if v3 may have served":  step != Complete && s.wasCompleted(),
					"a check unlocks on request, without v3":   step == Check && locked && (!options.Unlock || s.V3Keys > 0),
					"v3 data is overwritten only on request":   step == Start && next.Phase() == Started && s.V3Keys > 0 && !options.IgnoreV3Data,
					"a start undoes only an interrupted start": step == Start && locked && s.Record.Phase != Starting,
					"only a current copy is put into service":  step == Complete && (!locked || s.V2Ready.ModifiedIndex != 5 || s.V3 == nil || s.v3Created != 0),
					"only a confirmed start is put in service": step == Complete && s.Record.Phase != Started && s.Record.Phase != Completing,
				} {
					if broken {
						t.Errorf("%s: %s with %+v on %+v", rule, step, options, s)
					}
				}
			}
		})
		if len(ran) != 4 {
			t.Errorf("with %+v only %v ever ran", options, ran)
		}
	}
}

func TestNothingSucceedsOnAGuessOrHidesALock(t *testing.T) {
	m := &Migration{}
	everyState(func(s State) {
		phase, v2Locked := s.Record.Phase, !s.V2Ready.IsTrue()
		uncopied := phase == Starting || phase == Aborted && !v2Locked || (phase == Started || phase == Completing) && s.v3Created != 0
		for _, step := range []Step{Check, Start, Complete, Abort} {
			_, run, err := m.Decide(step, s)
			if err == nil && !run && uncopied && step != Abort {
				t.Errorf("%s has nothing to do on %+v", step, s)
			}
			if err != nil && !s.V3Ready() && v2Locked != strings.Contains(err.Error(), "CALICO IS LOCKED") {
				t.Errorf("%s on %+v says: %v", step, s, err)
			}
		}
	})
}

func TestAFileInTheUpgradersDefaultFolderIsOverridden(t *testing.T) {
	folder := t.TempDir()
	for name, text := range map[string]string{
		"apiconfigv3.cfg": "another cluster",
		"calicoctl.cfg":   "{apiVersion: v1, kind: calicoApiConfig, spec: {etcdEndpoints: 'http://192.0.2.1:2379', etcdPassword: hunter2}}",
		"upgrader":        "#!/bin/sh\ncat \"${1#--apiconfigv3=}\"; echo \" $# $APIV1_DATASTORE_TYPE\"",
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	config, err := datastore.Search{Path: filepath.Join(folder, "calicoctl.cfg")}.Load()
	if err != nil {
		t.Fatal(err)
	}
	command, err := connect(config, filepath.Join(folder, "upgrader"), folder)
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"apiVersion":"projectcalico.org/v3","kind":"CalicoAPIConfig","spec":` +
		`{"datastoreType":"etcdv3","etcdEndpoints":"http://192.0.2.1:2379","etcdPassword":"hunter2"}} 1 etcdv2`
	if got, err := command.Log(t.Context()); err != nil || strings.TrimSpace(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"format":1,"phase":"started","ready_index":7}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if record, err := parseRecord(text); err == nil && (record.Format != recordFormat || record.Phase == "") {
			t.Errorf("%+v was accepted", record)
		}
	})
}
