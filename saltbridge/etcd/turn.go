package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// turnKey names whoever may stop a member now. It lies outside Kubernetes' /registry.
var turnKey = []byte("/saltbridge/v1/member-turn")

// SettleTime is how long after another member's turn a fault may still be its aftermath.
const SettleTime = 30 * time.Second

var (
	// ErrTurnTaken says that another member is being worked on.
	ErrTurnTaken = errors.New("it is the turn of")
	// ErrNoWrites says that the cluster works, but is full or lets this client only read.
	ErrNoWrites = errors.New("etcd takes no writes from this client")
)

// TakeTurn reserves the right to stop a member, until EndTurn or for that long.
// A holder may take its own turn again.
func (t Target) TakeTurn(ctx context.Context, holder string, length time.Duration) error {
	return t.withQuorum(ctx, func(ctx context.Context, c *connection) error {
		kv := pb.NewKVClient(c)
		present, err := kv.Range(ctx, &pb.RangeRequest{Key: turnKey})
		if err != nil {
			return explainWrite(err)
		}
		var revision int64
		for _, held := range present.Kvs {
			if revision = held.ModRevision; string(held.Value) != holder {
				return fmt.Errorf("%w %s", ErrTurnTaken, held.Value)
			}
		}
		lease, err := pb.NewLeaseClient(c).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(length.Seconds())})
		if err != nil {
			return explainWrite(err)
		}
		answer, err := kv.Txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: turnKey, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{
				RequestPut: &pb.PutRequest{Key: turnKey, Value: []byte(holder), Lease: lease.ID},
			}}},
		})
		if err == nil && !answer.Succeeded {
			return fmt.Errorf("%w another node", ErrTurnTaken)
		}
		return explainWrite(err)
	})
}

// EndTurn gives up the turn, if it is the holder's.
func (t Target) EndTurn(ctx context.Context, holder string) error {
	return t.withQuorum(ctx, func(ctx context.Context, c *connection) error {
		_, err := pb.NewKVClient(c).Txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: turnKey, Target: pb.Compare_VALUE, TargetUnion: &pb.Compare_Value{Value: []byte(holder)}}},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: turnKey}}}},
		})
		return explainWrite(err)
	})
}

func (t Target) withQuorum(ctx context.Context, use func(context.Context, *connection) error) error {
	contact, err := t.firstContact(ctx)
	if err != nil {
		return err
	}
	if !contact.current {
		return errors.New("etcd has no quorum")
	}
	c, err := t.connect(contact.endpoint)
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	return use(ctx, c)
}

func explainWrite(err error) error {
	code := status.Code(err)
	// "Too many requests" has that code too, and passes.
	isFull := code == codes.ResourceExhausted && strings.Contains(err.Error(), "space exceeded")
	if isFull || code == codes.PermissionDenied || code == codes.DataLoss {
		return fmt.Errorf("%w: %w", ErrNoWrites, explain(err))
	}
	return explain(err)
}
