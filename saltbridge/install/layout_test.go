package install

import (
	"crypto/sha256"
	"encoding/hex"
)

// The tests spell out the stored names, so that a change to one fails them.
const (
	receiptsDir  = "receipts"
	pendingDir   = "pending"
	committedDir = "committed"
	keptDir      = "kept"
	originalsDir = "originals"
	intentFile   = "intent"
	journalFile  = "journal"
	ledgerPrefix = "ledger-"
)

// These are the bounds on what is kept.
const (
	rememberedCommits  = 2000
	keptRuns           = 8
	mostKeptUninstalls = 100
)

// key names the record that belongs to a resolved path.
func key(path string) string {
	sum := sha256.Sum256([]byte(path))
	return hex.EncodeToString(sum[:16])
}
