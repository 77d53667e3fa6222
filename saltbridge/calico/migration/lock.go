package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ErrLockLost says that the lock was taken away, or could not be renewed.
var ErrLockLost = errors.New("the migration's lock in etcd was lost")

// lock is one tenure of lockKey. etcd's own concurrency package would not do:
// it notices a lost lease only after etcd may have given the lock to another.
type lock struct {
	client *clientv3.Client
	lease  clientv3.LeaseID
	// held ends, with ErrLockLost, a third of the lease's life before etcd
	// can let it expire.
	held context.Context
	lose context.CancelCauseFunc
}

// acquire waits for the lock.
func (m *Migration) acquire(ctx context.Context) (*lock, error) {
	var taken *lock
	var holder string
	var err error
	pace.Poll(ctx, func() bool {
		var state State
		if state, err = m.readV3(ctx); state.Holder != "" {
			holder = state.Holder
			m.Progress("waiting for the migration's lock, held by " + holder)
		} else if err == nil {
			taken, err = m.tryLock(ctx)
		}
		return taken != nil || err != nil
	})
	switch {
	case taken != nil:
		return taken, nil
	case err == nil, holder != "" && ctx.Err() != nil:
		return nil, heldError(ctx, holder)
	}
	return nil, err
}

func heldError(ended context.Context, holder string) error {
	return fmt.Errorf("cannot take the migration's lock, which %s holds: %w", cmp.Or(holder, "another caller"), context.Cause(ended))
}

// tryLock returns nil if another caller was faster.
func (m *Migration) tryLock(ctx context.Context) (*lock, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	asked := time.Now()
	grant, err := m.v3.Grant(ctx, int64(m.LockTTL.Seconds()))
	if err != nil {
		return nil, m.config.ErrorV3(err)
	}
	l := &lock{client: m.v3, lease: grant.ID}
	l.held, l.lose = context.WithCancelCause(context.Background())
	response, err := m.v3.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(lockKey), "=", 0)).
		Then(clientv3.OpPut(lockKey, m.signature(), clientv3.WithLease(l.lease))).Commit()
	if err != nil {
		l.release()
		return nil, m.config.ErrorV3(err)
	}
	if !response.Succeeded {
		l.release()
		return nil, nil
	}
	go l.keep(asked, time.Duration(grant.TTL)*time.Second)
	return l, nil
}

// signature is the lock's value.
func (m *Migration) signature() string { return m.Host + " " + m.Attempt }

// keep renews the lease. Time counts from when a renewal was asked for, since
// etcd cannot have granted it any earlier.
func (l *lock) keep(asked time.Time, ttl time.Duration) {
	trusted := ttl * 2 / 3
	expiry := time.AfterFunc(time.Until(asked.Add(trusted)), func() {
		l.lose(fmt.Errorf("%w: etcd did not renew it for %s", ErrLockLost, trusted.Round(time.Second)))
	})
	defer expiry.Stop()
	pace.Poll(l.held, func() bool {
		ctx, cancel := context.WithTimeout(l.held, trusted/3)
		defer cancel()
		asked := time.Now()
		_, err := l.client.KeepAliveOnce(ctx, l.lease)
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			l.lose(ErrLockLost)
		} else if err == nil && l.commit(ctx) == nil {
			expiry.Reset(time.Until(asked.Add(trusted)))
		}
		return false
	})
}

// commit applies operations only if the lock is still this one.
func (l *lock) commit(ctx context.Context, operations ...clientv3.Op) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := l.client.Txn(ctx).If(clientv3.Compare(clientv3.LeaseValue(lockKey), "=", l.lease)).Then(operations...).Commit()
	if err == nil && !response.Succeeded {
		l.lose(ErrLockLost)
		return ErrLockLost
	}
	return err
}

// bind returns a context that also ends with the lock.
func (l *lock) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.held, func() { cancel(context.Cause(l.held)) })
	if l.held.Err() != nil {
		cancel(context.Cause(l.held))
	}
	return ctx, func() { stop(); cancel(nil) }
}

// release does not mind a failure: the lease then expires.
func (l *lock) release() {
	l.lose(ErrLockLost)
	ctx, cancel := context.WithTimeout(context.Background(), courtesyTimeout)
	defer cancel()
	_, _ = l.client.Revoke(ctx, l.lease)
}

// dropOwnLock frees a lock that this attempt left behind, which spares the
// wait for its lease. The attempt's upgrader must be dead.
func (m *Migration) dropOwnLock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := m.v3.Txn(ctx).If(clientv3.Compare(clientv3.Value(lockKey), "=", m.signature())).Then(clientv3.OpDelete(lockKey)).Commit()
	if err != nil {
		return m.config.ErrorV3(err)
	}
	return nil
}
