package job

// NameOf returns a job's function and name, or "" for one that is not in the history.
func (e *Engine) NameOf(id string) (function, name string) {
	job, _ := e.lookup(canonicalID(id)) // A record that cannot be read is as good as gone.
	if job == nil {
		return "", ""
	}
	r := job.snapshot()
	return r.Function, r.Name
}
