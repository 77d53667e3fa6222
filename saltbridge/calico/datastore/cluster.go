package datastore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// ErrNoData says that the datastore answers, and holds no Calico cluster.
var ErrNoData = errors.New("the datastore holds no Calico cluster")

// Cluster is what the datastore says of the cluster.
type Cluster struct {
	// Datastore is EtcdV2, EtcdV3 or Kubernetes.
	Datastore   string `json:"type"`
	Ready       bool   `json:"ready"`
	Version     string `json:"version"`
	ClusterType string `json:"cluster_type"`
	GUID        string `json:"cluster_guid"`
	// Routing is nil for Calico 2, and where it may not be read.
	Routing *Routing `json:"routing,omitempty"`
	// Felix has each FelixConfiguration by its name, where those may be read.
	Felix map[string]FelixSettings `json:"-"`
}

// FelixSettings choose the data plane.
type FelixSettings struct{ NFTablesMode, IptablesBackend string }

// Routing counts the resources that tell whether nodes need BGP.
type Routing struct {
	Pools      int `json:"pools"`
	VXLANPools int `json:"vxlan_pools"`
	// IPv6BGPPools are the enabled IPv6 pools without VXLAN.
	IPv6BGPPools int `json:"ipv6_bgp_pools"`
	BGPPeers     int `json:"bgp_peers"`
}

// resources is a datastore of Calico 3.
type resources interface {
	clusterInformation(ctx context.Context) ([]byte, error)
	list(ctx context.Context, plural string) ([]resource, error)
}

// resource has the fields that are read from any kind.
type resource struct {
	Metadata struct {
		Name        string
		Annotations map[string]string
	}
	Spec struct {
		CalicoVersion, ClusterType, ClusterGUID string
		DatastoreReady                          bool

		CIDR, VXLANMode string
		Disabled        bool

		FelixSettings

		NodeToNodeMeshEnabled *bool
		BGP                   struct{ IPv4Address, IPv6Address, RouteReflectorClusterID string }
	}
}

// ParseClusterInformation reads the resource of that kind.
func ParseClusterInformation(text []byte) (Cluster, error) {
	var info resource
	if err := json.Unmarshal(text, &info); err != nil {
		return Cluster{}, fmt.Errorf("cannot read Calico's ClusterInformation: %w", err)
	}
	spec := info.Spec
	return Cluster{Ready: spec.DatastoreReady, Version: spec.CalicoVersion, ClusterType: spec.ClusterType, GUID: spec.ClusterGUID}, nil
}

// Read asks the datastore about the cluster.
func (c *Config) Read(ctx context.Context) (Cluster, error) {
	switch c.Type {
	case EtcdV2:
		return c.readEtcdV2(ctx)
	case EtcdV3:
		return c.readEtcdV3(ctx)
	case Etcd:
		return readInService(ctx, c.readEtcdV3, c.readEtcdV2)
	}
	return c.readKubernetes(ctx)
}

type reader func(context.Context) (Cluster, error)

// readInService is for the two places between which a migration moves a
// cluster, leaving the other locked. It takes the usual one, unless only the
// other is in service or holds anything.
func readInService(ctx context.Context, usual, other reader) (Cluster, error) {
	first, err := usual(ctx)
	if err == nil && first.Ready {
		return first, nil
	}
	second, secondErr := other(ctx)
	switch {
	case secondErr == nil && (second.Ready || errors.Is(err, ErrNoData)):
		return second, nil
	case errors.Is(err, ErrNoData):
		return first, fmt.Errorf("%w; %s", err, strings.TrimPrefix(secondErr.Error(), ErrNoData.Error()+": "))
	}
	return first, err
}

func (c *Config) readEtcdV2(ctx context.Context) (Cluster, error) {
	client, err := c.OpenV2()
	if err != nil {
		return Cluster{}, err
	}
	defer client.Close()
	ready, err := client.Get(ctx, ReadyKeyV2)
	if err != nil {
		return Cluster{}, err
	}
	config, err := client.Get(ctx, "/calico/v1/config")
	if err != nil {
		return Cluster{}, err
	}
	if ready.Key == "" && config.Key == "" {
		return Cluster{}, fmt.Errorf("%w: etcd's v2 API has no %s", ErrNoData, ReadyKeyV2)
	}
	values := map[string]string{}
	for _, entry := range config.Nodes {
		values[strings.TrimPrefix(entry.Key, config.Key+"/")] = entry.Value
	}
	return Cluster{
		Datastore: EtcdV2, Ready: ready.IsTrue(),
		Version: values["CalicoVersion"], ClusterType: values["ClusterType"], GUID: values["ClusterGUID"],
	}, nil
}

func (c *Config) readEtcdV3(ctx context.Context) (Cluster, error) {
	client, err := c.OpenV3(ctx)
	if err != nil {
		return Cluster{}, err
	}
	defer client.Close()
	return readResources(ctx, EtcdV3, etcdResources{c, client})
}

func readResources(ctx context.Context, datastoreType string, store resources) (Cluster, error) {
	text, err := store.clusterInformation(ctx)
	if err != nil {
		return Cluster{}, err
	}
	cluster, err := ParseClusterInformation(text)
	if err != nil {
		return Cluster{}, err
	}
	cluster.Datastore, cluster.Routing = datastoreType, readRouting(ctx, store)
	cluster.Felix = map[string]FelixSettings{}
	configurations, _ := store.list(ctx, "felixconfigurations") // As for the routing.
	for _, configuration := range configurations {
		cluster.Felix[configuration.Metadata.Name] = configuration.Spec.FelixSettings
	}
	return cluster, nil
}

// readRouting gives nil on failure: narrow credentials may read the cluster's
// information and nothing else.
func readRouting(ctx context.Context, store resources) *Routing {
	pools, poolsErr := store.list(ctx, "ippools")
	peers, peersErr := store.list(ctx, "bgppeers")
	if cmp.Or(poolsErr, peersErr) != nil {
		return nil
	}
	routing := &Routing{Pools: len(pools), BGPPeers: len(peers)}
	for _, pool := range pools {
		switch spec := pool.Spec; {
		case spec.VXLANMode == "Always", spec.VXLANMode == "CrossSubnet":
			routing.VXLANPools++
		case !spec.Disabled && strings.Contains(spec.CIDR, ":"):
			routing.IPv6BGPPools++
		}
	}
	return routing
}
