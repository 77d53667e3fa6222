package datastore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"saltbridge/saltbridge/wait"
)

// Calico 3's keys.
const (
	PrefixV3       = "/calico/"
	resourcesV3    = PrefixV3 + "resources/v3/projectcalico.org/"
	ClusterInfoKey = resourcesV3 + "clusterinformations/default"
)

// OpenV3 returns a client that outlives ctx. It sends a request only to
// present a password.
func (c *Config) OpenV3(ctx context.Context) (*clientv3.Client, error) {
	tlsConfig, err := c.etcdTLS()
	if err != nil {
		return nil, err
	}
	lifetime, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, abandon)()
	client, err := clientv3.New(clientv3.Config{
		Context:              lifetime,
		Endpoints:            c.Endpoints,
		TLS:                  tlsConfig,
		Username:             c.settings["etcdUsername"],
		Password:             c.settings["etcdPassword"],
		DialTimeout:          2 * answerTimeout,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: answerTimeout,
		MaxUnaryRetries:      3,
		Logger:               zap.NewNop(),
		DialOptions:          []grpc.DialOption{grpc.WithChainUnaryInterceptor(seekLeader, failFast), grpc.WithNoProxy()},
	})
	if err != nil {
		return nil, c.ErrorV3(err)
	}
	return client, nil
}

// seekLeader passes over a member that is cut off from the others, and waits out
// an election. Such a member then refuses before it acts, so any request may be repeated.
func seekLeader(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	seeking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	lacksLeader := func(err error) bool { return errors.Is(rpctypes.Error(err), rpctypes.ErrNoLeader) }
	return wait.Every(100*time.Millisecond).Retry(seeking, lacksLeader, func() error {
		return invoke(clientv3.WithRequireLeader(ctx), method, request, reply, conn, options...)
	})
}

// failFast makes a refused connection or a bad certificate the error. The
// client would otherwise wait, and report only its deadline.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	return invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
}

// ErrorV3 says which etcd an error of the v3 client is about.
func (c *Config) ErrorV3(err error) error {
	return fmt.Errorf("cannot use etcd's v3 API at %s: %w", strings.Join(c.Endpoints, ", "), err)
}

// etcdResources reads Calico 3's resources from etcd.
type etcdResources struct {
	config *Config
	client *clientv3.Client
}

func (e etcdResources) list(ctx context.Context, plural string) ([]resource, error) {
	response, err := e.client.Get(ctx, resourcesV3+plural+"/", clientv3.WithPrefix())
	if err != nil {
		return nil, e.config.ErrorV3(err)
	}
	resources := make([]resource, len(response.Kvs))
	for i, pair := range response.Kvs {
		if err := json.Unmarshal(pair.Value, &resources[i]); err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", pair.Key, err)
		}
	}
	return resources, nil
}

func (e etcdResources) clusterInformation(ctx context.Context) ([]byte, error) {
	response, err := e.client.Get(ctx, ClusterInfoKey)
	if err != nil {
		return nil, e.config.ErrorV3(err)
	}
	if len(response.Kvs) == 0 {
		return nil, fmt.Errorf("%w: etcd's v3 API has no %s", ErrNoData, ClusterInfoKey)
	}
	return response.Kvs[0].Value, nil
}
