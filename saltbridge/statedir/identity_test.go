package statedir

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func mustOpen(t *testing.T, folder string) *Dir {
	t.Helper()
	dir, err := Open(folder)
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func overwrite(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestADamagedIdentityHeals(t *testing.T) {
	folder := t.TempDir()
	want := mustOpen(t, folder)
	for _, text := range []string{"", `{"format":1,"id":"ab`, "{}", "\x00\x00"} {
		for _, name := range []string{identityFile, spareFile} {
			overwrite(t, filepath.Join(folder, name), text)
			if got := mustOpen(t, folder); !reflect.DeepEqual(got, want) {
				t.Fatalf("%q in %s changed the identity", text, name)
			}
		}
	}
}

func TestOnlyRemovingTheIdentityGivesANewOne(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, identityFile)
	first := mustOpen(t, folder)
	overwrite(t, path, "{")
	overwrite(t, filepath.Join(folder, spareFile), "{")
	if _, err := Open(folder); err == nil || !strings.Contains(err.Error(), path+" is damaged") {
		t.Fatalf("got %v", err)
	}
	for range 2 {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
		next := mustOpen(t, folder)
		if next.ID == first.ID {
			t.Fatal("the identity stayed")
		}
		first = next
	}
}
