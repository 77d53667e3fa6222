package job

import (
	"maps"
	"os"
	"sync"
	"time"
)

const (
	// ackGrace is how long a result that was just made is taken to be on its
	// way, so that a call queued behind it does not report its changes too.
	ackGrace = time.Second
	// ackPatience is how long an acknowledgement is expected. A later one is
	// looked up in the history.
	ackPatience = 10 * time.Minute
)

// delivery is what must be known of a result to take its acknowledgement.
type delivery struct {
	// key and reports are the job's reportKey and Reports.
	key, reports string
	sent         time.Time
	acked        chan struct{}
}

// deliveries holds the results that are on their way, by the id of the call.
type deliveries struct {
	mu   sync.Mutex
	byID map[string]*delivery
}

// expect notes that the call with this id returns r's changes.
func (d *deliveries) expect(id string, r *record) {
	if r.Reports != "" {
		d.add(id, &delivery{key: r.reportKey(), reports: r.Reports})
	}
}

// ignore has the acknowledgement of the call with this id settle nothing.
func (d *deliveries) ignore(id string) { d.add(id, &delivery{}) }

func (d *deliveries) add(id string, next *delivery) {
	next.sent, next.acked = time.Now(), make(chan struct{})
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.byID, func(_ string, old *delivery) bool { return time.Since(old.sent) > ackPatience })
	d.byID[id] = next
}

func (d *deliveries) find(id string) *delivery {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byID[id]
}

// arrived ends every delivery of the same changes.
func (d *deliveries) arrived(key, reports string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for id, one := range d.byID {
		if one.key == key && one.reports == reports {
			close(one.acked)
			delete(d.byID, id)
		}
	}
}

// await gives the caller of a state's last job a moment to acknowledge.
func (d *deliveries) await(key string) {
	var last *delivery
	d.mu.Lock()
	for _, one := range d.byID {
		if one.key == key && (last == nil || one.sent.After(last.sent)) {
			last = one
		}
	}
	d.mu.Unlock()
	if last == nil {
		return
	}
	select {
	case <-last.acked:
	case <-time.After(time.Until(last.sent.Add(ackGrace))):
	}
}

// Ack notes that the caller of a job has its result.
func (e *Engine) Ack(id string) error {
	id = canonicalID(id)
	sent := e.deliveries.find(id)
	if sent == nil {
		job, err := e.lookup(id)
		if job == nil {
			return err
		}
		r := job.snapshot()
		sent = &delivery{key: r.reportKey(), reports: r.Reports}
	}
	if sent.reports == "" {
		return nil
	}
	defer e.deliveries.arrived(sent.key, sent.reports)
	release, err := e.lockReports(sent.key)
	if err != nil {
		return err
	}
	defer release()
	if last, err := e.lastToAdd(sent.key); last != sent.reports {
		return err
	}
	// Unsynced: a lost acknowledgement only reports a change again.
	return os.Remove(e.store.path(unreportedDir, sent.key))
}
