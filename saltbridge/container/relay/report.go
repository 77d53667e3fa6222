package relay

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"saltbridge/saltbridge/durable"
)

const (
	reportFormat = 1
	// reportSize is fixed, so that writing a report again needs no new space.
	reportSize = 1024
)

// Report is what a relay has done.
type Report struct {
	Format int `json:"format"`
	// Ended is when the output's streams closed. It is zero if the relay is
	// still at work, or was ended before that.
	Ended time.Time `json:"ended,omitzero"`
	// Replaced says that an earlier relay did not see the run through.
	Replaced  bool  `json:"replaced,omitempty"`
	StdinSent bool  `json:"stdin_sent,omitempty"`
	Stdout    Saved `json:"stdout"`
	Stderr    Saved `json:"stderr"`
}

// Saved describes one log.
type Saved struct {
	Size    int64 `json:"size"`
	Dropped int64 `json:"dropped,omitempty"`
	// Failed says that the file lacks even the end of its stream.
	Failed bool `json:"failed,omitempty"`
}

// Report returns the latest relay's. Neither it nor the logs are synced, so
// what a power cut has damaged reads as the report of a relay that was killed.
func (d Dir) Report() (Report, error) {
	var report Report
	err := durable.ReadJSON(d.reportPath(), reportFormat, &report)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, durable.ErrDamaged) {
		return Report{}, nil
	}
	for path, saved := range map[string]Saved{d.Stdout(): report.Stdout, d.Stderr(): report.Stderr} {
		if info, err := os.Stat(path); err != nil || info.Size() < saved.Size {
			report.Ended = time.Time{}
		}
	}
	return report, err
}

func (d Dir) writeReport(report Report, flag int) error {
	encoded, err := json.Marshal(report)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(d.reportPath(), os.O_WRONLY|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%-*s", reportSize, encoded)
	return errors.Join(err, file.Close())
}
