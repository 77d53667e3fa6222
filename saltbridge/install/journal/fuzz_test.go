package journal

import (
	"os"
	"path/filepath"
	"testing"

	"saltbridge/saltbridge/install/receipt"
)

// FuzzRecords feeds damaged records to their readers, which must never panic
// or accept a path that leads elsewhere.
func FuzzRecords(f *testing.F) {
	f.Add(`{"format":1,"dir":"/bin","receipts":{"a":{"kind":"file","claims":[{"owner":"x"}]},"../b":{},"c":null}}`)
	f.Add(`{"format":1,"steps":[{"path":"/a","new":{"kind":"directory"},"top":0},{"path":"/a/b","top":0}]}`)
	path := filepath.Join(f.TempDir(), "record")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		ledger, _ := receipt.ReadLedger(path)
		for name, r := range ledger.Receipts {
			if r == nil || filepath.Dir(filepath.Join("/x/y", name)) != "/x/y" {
				t.Fatalf("accepted the receipt %q", name)
			}
		}
		if steps, _, err := readJournal(path); err == nil {
			for i := range steps {
				(&Transaction{steps: steps}).stagedPath(i)
			}
		}
	})
}
