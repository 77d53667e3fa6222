package datastore

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

// apiServer stands in for one that holds the given documents, by their paths.
func apiServer(t *testing.T, documents map[string]string) *Config {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if documents[r.URL.Path] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, documents[r.URL.Path])
	}))
	t.Cleanup(server.Close)
	config, err := load(t, header+"  k8sAPIEndpoint: "+server.URL)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestTheMeshOfAKubernetesDatastore(t *testing.T) {
	const (
		speaker   = `{"metadata": {"annotations": {"projectcalico.org/IPv4Address": "192.0.2.1/24"}}}`
		reflector = `{"metadata": {"annotations": {"projectcalico.org/RouteReflectorClusterID": "1.0.0.1"}}}`
	)
	for name, c := range map[string]struct {
		nodes, configuration string
		want                 bool
	}{
		"two nodes":              {speaker + "," + speaker, "", true},
		"one has not run Calico": {speaker + ",{}", "", false},
		"a reflector":            {speaker + "," + speaker + "," + reflector, "", false},
		"the mesh is off":        {speaker + "," + speaker, `{"items": [{"spec": {"nodeToNodeMeshEnabled": false}}]}`, false},
	} {
		config := apiServer(t, map[string]string{
			"/api/v1/nodes": `{"items": [` + c.nodes + `]}`,
			"/apis/" + classicGroup + "/bgpconfigurations": c.configuration,
		})
		if got := config.HasMesh(t.Context(), Kubernetes); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestFelixSettingsAreRead(t *testing.T) {
	const felix = `{"metadata": {"name": "default"}, "spec": {"nftablesMode": "Enabled", "iptablesBackend": "NFT"}}`
	cluster, err := apiServer(t, map[string]string{
		"/apis/" + classicGroup + "/clusterinformations/default": `{"spec": {"datastoreReady": true}}`,
		"/apis/" + classicGroup + "/felixconfigurations":         `{"items": [` + felix + `]}`,
	}).Read(t.Context())
	if want := (FelixSettings{NFTablesMode: "Enabled", IptablesBackend: "NFT"}); err != nil || cluster.Felix["default"] != want {
		t.Errorf("got %v, %v", cluster.Felix, err)
	}
}
