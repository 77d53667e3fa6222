package job

import "encoding/json"

// recentBytes bounds the outcomes in recent, as JSON.
const recentBytes = 1 << 20

// recent holds finished jobs that the store cannot answer for, such as those
// that found nothing to do. The newest stays whatever its size.
type recent struct {
	byID  map[string]*job
	order []recentJob
	bytes int
}

type recentJob struct {
	*job
	bytes int
}

func weigh(job *job) recentJob {
	encoded, _ := json.Marshal(job.snapshot().Outcome) // it holds only plain data
	return recentJob{job: job, bytes: len(encoded)}
}

func (r *recent) add(next recentJob, limit int) {
	r.byID[next.snapshot().ID] = next.job
	r.order = append(r.order, next)
	r.bytes += next.bytes
	for len(r.order) > 1 && (len(r.order) > limit || r.bytes > recentBytes) {
		oldest := r.order[0]
		r.order[0], r.order = recentJob{}, r.order[1:]
		r.bytes -= oldest.bytes
		if id := oldest.snapshot().ID; r.byID[id] == oldest.job {
			delete(r.byID, id)
		}
	}
}
