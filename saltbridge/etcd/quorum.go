package etcd

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"saltbridge/saltbridge/check"
)

// ErrNoMember says that a name is no member's.
var ErrNoMember = errors.New("etcd has no such member")

// Is reports whether the word is the member's name, its ID, or one of its URLs or hosts.
func (m Member) Is(word string) bool {
	return word == m.Name || word == m.ID || slices.ContainsFunc(slices.Concat(m.clientURLs, m.peerURLs), func(text string) bool {
		address, err := url.Parse(text)
		return err == nil && (word == text || word == address.Host || word == address.Hostname())
	})
}

// Find returns the one member that the word means.
func (c *Cluster) Find(word string) (Member, error) {
	var found []Member
	for _, member := range c.Members {
		if member.Name == word {
			return member, nil
		}
		if member.Is(word) {
			found = append(found, member)
		}
	}
	if len(found) != 1 {
		return Member{}, fmt.Errorf("%w as %q; name one of %s", ErrNoMember, word, names(c.Members))
	}
	return found[0], nil
}

// Voters are the members that count towards the quorum.
func (c *Cluster) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(member Member) bool { return member.Learner })
}

// Quorum is how many voters must be up.
func (c *Cluster) Quorum() int { return len(c.Voters())/2 + 1 }

// Health passes when there is a quorum and no alarm, and every member is
// healthy or among those that are known to be down.
func (c *Cluster) Health(tolerate []string) check.Finding {
	var faults, tolerated []string
	for _, member := range c.Members {
		if !member.Healthy && slices.ContainsFunc(tolerate, member.Is) {
			tolerated = append(tolerated, member.Name)
		} else if !member.Healthy {
			faults = append(faults, member.describeFault())
		}
	}
	up := healthy(c.Voters())
	summary := fmt.Sprintf("%d of %d voting members are healthy", len(up), len(c.Voters()))
	if len(up) < c.Quorum() {
		faults = append(faults, fmt.Sprintf("a quorum takes %d", c.Quorum()))
	}
	if faults = append(faults, c.describeAlarms()...); len(faults) > 0 {
		return check.Fail("%s; %s", summary, strings.Join(faults, "; ")).WithFacts(c)
	}
	if len(tolerated) > 0 {
		summary += " (tolerated: " + strings.Join(tolerated, ", ") + ")"
	}
	return check.Pass("%s, and %s leads", summary, c.Leader).WithFacts(c)
}

// Without passes when the other members are a quorum, so that this one may stop now.
func (c *Cluster) Without(leaving Member) check.Finding {
	others := slices.DeleteFunc(c.Voters(), func(member Member) bool { return member.ID == leaving.ID })
	up := healthy(others)
	if len(up) >= c.Quorum() {
		return check.Pass("etcd can spare %s: %s keep the quorum of %d", leaving.Name, names(up), c.Quorum()).WithFacts(c)
	}
	var faults []string
	for _, member := range others {
		if !member.Healthy {
			faults = append(faults, member.describeFault())
		}
	}
	// No repair would help a cluster that is too small.
	tooSmall := len(others) < c.Quorum()
	if tooSmall {
		faults = append(faults, fmt.Sprintf("a cluster of %d can spare no member, so stopping one means downtime", len(c.Voters())))
	}
	finding := check.Fail("without %s, %d of %d voting members are healthy, and a quorum takes %d; %s",
		leaving.Name, len(up), len(c.Voters()), c.Quorum(), strings.Join(faults, "; "))
	finding.Final = tooSmall
	return finding.WithFacts(c)
}

// ErrQuorum says that a member of etcd must not be stopped now.
var ErrQuorum = errors.New("refused to stop this member of etcd")

// HasQuorum reports whether any voter served a read. It takes nil for a cluster that does not answer.
func (c *Cluster) HasQuorum() bool {
	return c != nil && slices.ContainsFunc(c.Voters(), func(voter Member) bool { return voter.Healthy })
}

// MayStop says whether a running member may be stopped.
// allowDowntime never costs the quorum of a cluster that can be mended first.
func (c *Cluster) MayStop(self Member, allowDowntime bool) error {
	finding := c.Without(self)
	isSilent := self.Version == ""
	switch {
	case finding.Verdict == check.Passed, self.Learner, isSilent && !c.HasQuorum():
		return nil
	case !finding.Final && c.HasQuorum():
		return fmt.Errorf("%w: %s; mend that first", ErrQuorum, finding.Detail)
	case allowDowntime:
		return nil
	}
	return fmt.Errorf("%w: %s; set allow_downtime=true to stop it all the same", ErrQuorum, finding.Detail)
}

// nearQuota is the share of its quota from which a database is worth a warning.
const nearQuota = 0.8

// Warnings name the databases that are close to their quota.
func (c *Cluster) Warnings() (warnings []string) {
	for _, member := range c.Members {
		if member.Quota > 0 && float64(member.Size) >= nearQuota*float64(member.Quota) {
			warnings = append(warnings, fmt.Sprintf("The database of %s takes %d%% of its quota; compact and defragment it, or raise --quota-backend-bytes.",
				member.Name, member.Size*100/member.Quota))
		}
	}
	return warnings
}

func (c *Cluster) describeAlarms() (texts []string) {
	for _, alarm := range c.Alarms {
		texts = append(texts, fmt.Sprintf("%s has raised the alarm %s, so writes are refused until `etcdctl alarm disarm`", alarm.Member, alarm.Kind))
	}
	return texts
}

func (m Member) describeFault() string { return fmt.Sprintf("%s is not healthy: %s", m.Name, m.Fault) }

func healthy(members []Member) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(member Member) bool { return !member.Healthy })
}

func names(members []Member) string {
	listed := make([]string, len(members))
	for i, member := range members {
		listed[i] = member.Name
	}
	return strings.Join(listed, ", ")
}
