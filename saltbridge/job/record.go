package job

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// recordFormat 1 differs only in its fingerprint; see format1.go.
const recordFormat = 2

// record is what is stored of a job. It holds no argument but the name.
type record struct {
	Format      int       `json:"format"`
	ID          string    `json:"id"`
	Function    string    `json:"function"`
	Name        string    `json:"name,omitempty"`
	Fingerprint string    `json:"fingerprint"`
	StateID     string    `json:"state_id,omitempty"`
	RunID       string    `json:"run_id,omitempty"`
	Triggered   bool      `json:"triggered,omitempty"`
	AfterChange bool      `json:"after_change,omitempty"`
	Test        bool      `json:"test,omitempty"`
	Locks       []string  `json:"locks,omitempty"`
	PID         int       `json:"pid"`
	JID         string    `json:"jid,omitempty"`
	Background  bool      `json:"background,omitempty"`
	Started     time.Time `json:"started"`
	Deadline    time.Time `json:"deadline"`
	// Applying is set before the job first acts.
	Applying bool           `json:"applying,omitempty"`
	Facts    jsontext.Value `json:"facts,omitempty"`
	// AtRisk is that of op.Plan.
	AtRisk Values `json:"at_risk,omitempty"`
	// withoutTest is the fingerprint that a dry run would have as a real call.
	withoutTest string

	Finished time.Time `json:"finished,omitzero"`
	Outcome  *Outcome  `json:"outcome,omitempty"`
	// Undone says that the job died and left nothing, so it may be sent again.
	Undone bool `json:"undone,omitempty"`
	// NotStopped says that the job has ended, but its work may not have.
	NotStopped bool `json:"not_stopped,omitempty"`
	// Reports is the job whose unreported changes the outcome carries.
	Reports string `json:"reports,omitempty"`
}

// reportKey is the same for all calls of one state.
func (r *record) reportKey() string {
	return digest(r.Function + "\x00" + r.Name + "\x00" + r.StateID)
}

func (r *record) realFingerprint() string { return cmp.Or(r.withoutTest, r.Fingerprint) }

// joins reports whether a running job does all that r asks for. A requisite that
// fires in another Salt run stands for a change that the job may have missed.
func (r *record) joins(running record) bool {
	sameRun := running.RunID == r.RunID
	sawChange := (!r.Triggered || running.Triggered && sameRun) && (!r.AfterChange || running.AfterChange && sameRun)
	return running.Fingerprint == r.Fingerprint && running.Outcome == nil && sawChange
}

// NewID returns a fresh job id. The prefix keeps YAML from reading it as a number.
func NewID() string { return "job-" + digest(rand.Text())[:20] }

var safeID = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$`)

// canonicalID maps whatever id a caller chose to one that is fit for a file
// name and a Kubernetes label.
func canonicalID(id string) string {
	if safeID.MatchString(id) {
		return id
	}
	return "job-" + digest(id)
}

func digest(text string) string {
	hash := sha256.Sum256([]byte(text))
	return hex.EncodeToString(hash[:16])
}
