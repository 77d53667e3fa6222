package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// answerTime is how long a member has for each step. It covers an election at
// etcd's default timing several times over.
const answerTime = 5 * time.Second

// ErrUnreachable says that none of the endpoints answered.
var ErrUnreachable = errors.New("no endpoint of etcd answers")

// Cluster is what one look at every member found.
type Cluster struct {
	// Leader is empty when no member knows one.
	Leader  string   `json:"leader"`
	Members []Member `json:"members"`
	Alarms  []Alarm  `json:"alarms"`
}

// Member is one member as it answered itself.
type Member struct {
	// Name is the ID for a member that was added and never started.
	Name string `json:"name"`
	// ID is in hexadecimal, as etcdctl shows it.
	ID       string `json:"id"`
	Endpoint string `json:"endpoint"`
	Learner  bool   `json:"learner"`
	// Healthy says that a voter served a linearizable read, or that a learner answered.
	Healthy bool   `json:"healthy"`
	Fault   string `json:"fault,omitempty"`
	Version string `json:"version,omitempty"`
	// Lag is how many of the leader's entries it had yet to apply.
	Lag uint64 `json:"lag"`
	// Size, InUse and Quota are the database's, in bytes. Quota is 0 if unknown.
	Size  int64 `json:"db_size"`
	InUse int64 `json:"db_size_in_use"`
	Quota int64 `json:"db_quota"`

	clientURLs, peerURLs []string
	// status is nil for a member that did not answer.
	status *pb.StatusResponse
}

// Alarm is one that a member has raised, such as NOSPACE.
type Alarm struct {
	Member string `json:"member"`
	Kind   string `json:"alarm"`
}

// Inspect learns the members from an endpoint, and asks each for itself.
func (t Target) Inspect(ctx context.Context) (*Cluster, error) {
	contact, err := t.firstContact(ctx)
	if err != nil {
		return nil, err
	}
	cluster := &Cluster{Members: make([]Member, len(contact.list.Members)), Alarms: []Alarm{}}
	var probing sync.WaitGroup
	for i, listed := range contact.list.Members {
		endpoints := listed.ClientURLs
		// The given address may be the only one that is reachable from here.
		if listed.ID == contact.list.Header.GetMemberId() {
			endpoints = []string{contact.endpoint}
		}
		probing.Go(func() { cluster.Members[i] = t.probe(ctx, listed, endpoints) })
	}
	probing.Wait()
	slices.SortFunc(cluster.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	cluster.findLeader()
	cluster.readAlarms()
	return cluster, nil
}

func (t Target) probe(ctx context.Context, listed *pb.Member, endpoints []string) Member {
	id := strconv.FormatUint(listed.ID, 16)
	member := Member{
		Name: cmp.Or(listed.Name, id), ID: id, Learner: listed.IsLearner,
		Fault:      "it was added, and has never started",
		clientURLs: listed.ClientURLs, peerURLs: listed.PeerURLs,
	}
	for _, endpoint := range endpoints {
		member.Endpoint = endpoint
		err := t.ask(ctx, &member, listed.ID)
		if member.Healthy = err == nil; member.Healthy {
			member.Fault = ""
			break
		}
		member.Fault = err.Error()
	}
	return member
}

func (t Target) ask(ctx context.Context, member *Member, id uint64) error {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	c, err := t.connect(member.Endpoint)
	if err != nil {
		return err
	}
	defer c.Close()
	status, err := c.status(ctx)
	if err != nil {
		return err
	}
	if status.Header.GetMemberId() != id {
		return fmt.Errorf("another member answers at %s; have each advertise an address of its own", member.Endpoint)
	}
	member.status, member.Version = status, status.Version
	member.Size, member.InUse, member.Quota = status.DbSize, status.DbSizeInUse, status.DbSizeQuota
	if member.Quota == 0 {
		member.Quota = c.quota(ctx)
	}
	if member.Learner {
		return nil
	}
	if err := c.read(ctx); err != nil {
		return fmt.Errorf("it runs, but serves no read that a quorum has confirmed: %w", err)
	}
	// An election may have ended during the read.
	if status, err = c.status(ctx); err == nil {
		member.status = status
	}
	return err
}

// findLeader believes the healthy member with the latest term.
func (c *Cluster) findLeader() {
	var term, leaderID uint64
	for _, member := range c.Members {
		if member.Healthy && member.status.RaftTerm >= term && member.status.Leader != 0 {
			term, leaderID = member.status.RaftTerm, member.status.Leader
		}
	}
	leader := c.byID(leaderID)
	if leader == nil {
		return
	}
	c.Leader = leader.Name
	for i, member := range c.Members {
		if leader.status != nil && member.status != nil && leader.status.RaftIndex > member.status.RaftAppliedIndex {
			c.Members[i].Lag = leader.status.RaftIndex - member.status.RaftAppliedIndex
		}
	}
}

// readAlarms takes them from the members' status, since reads succeed under
// NOSPACE and etcd's own list of alarms needs a quorum.
func (c *Cluster) readAlarms() {
	for _, member := range c.Members {
		for _, text := range member.status.GetErrors() {
			match := alarmText.FindStringSubmatch(text)
			if match == nil {
				continue
			}
			id, _ := strconv.ParseUint(match[1], 10, 64)
			alarm := Alarm{Member: strconv.FormatUint(id, 16), Kind: match[2]}
			if raiser := c.byID(id); raiser != nil {
				alarm.Member = raiser.Name
			}
			if !slices.Contains(c.Alarms, alarm) {
				c.Alarms = append(c.Alarms, alarm)
			}
		}
	}
}

var alarmText = regexp.MustCompile(`(?:memberID:\s*(\d+)\s+)?alarm:\s*(\w+)`)

func (c *Cluster) byID(id uint64) *Member {
	i := slices.IndexFunc(c.Members, func(member Member) bool { return member.ID == strconv.FormatUint(id, 16) })
	if i < 0 {
		return nil
	}
	return &c.Members[i]
}
