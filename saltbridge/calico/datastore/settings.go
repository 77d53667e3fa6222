package datastore

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// variables maps each key of a configuration's spec to its environment
// variable, if it has one that matters here.
var variables = map[string]string{
	"datastoreType":    "DATASTORE_TYPE",
	"etcdEndpoints":    "ETCD_ENDPOINTS",
	"etcdAuthority":    "ETCD_AUTHORITY",
	"etcdScheme":       "ETCD_SCHEME",
	"etcdDiscoverySrv": "ETCD_DISCOVERY_SRV",
	"etcdUsername":     "ETCD_USERNAME",
	"etcdPassword":     "ETCD_PASSWORD",
	"etcdKeyFile":      "ETCD_KEY_FILE",
	"etcdCertFile":     "ETCD_CERT_FILE",
	"etcdCACertFile":   "ETCD_CA_CERT_FILE",
	"etcdKey":          "",
	"etcdCert":         "",
	"etcdCACert":       "",

	// KUBECONFIG arrives as Search.FallbackKubeconfig.
	"kubeconfig":               "",
	"kubeconfigInline":         "",
	"k8sCurrentContext":        "K8S_CURRENT_CONTEXT",
	"k8sAPIEndpoint":           "K8S_API_ENDPOINT",
	"k8sKeyFile":               "K8S_KEY_FILE",
	"k8sCertFile":              "K8S_CERT_FILE",
	"k8sCAFile":                "K8S_CA_FILE",
	"k8sAPIToken":              "K8S_API_TOKEN",
	"k8sInsecureSkipTLSVerify": "K8S_INSECURE_SKIP_TLS_VERIFY",
	"k8sDisableNodePoll":       "",
	"k8sClientQPS":             "",
	"k8sClientBurst":           "",
	"usePodCIDR":               "",
	"calicoAPIGroup":           "CALICO_API_GROUP",
}

func fromEnvironment(getenv func(string) string) map[string]string {
	settings := map[string]string{}
	for key, name := range variables {
		if name != "" {
			set(settings, key, cmp.Or(getenv("CALICO_"+name), getenv(name)))
		}
	}
	return settings
}

// set drops stray spaces, except from a password, where they may be meant.
func set(settings map[string]string, key, value string) {
	if key != "etcdPassword" {
		value = strings.TrimSpace(value)
	}
	if value != "" {
		settings[key] = value
	}
}

// etcdSpec is the part of the configuration that every generation of Calico's
// programs understands.
func (c *Config) etcdSpec(datastoreType string) map[string]string {
	spec := map[string]string{"datastoreType": datastoreType, "etcdEndpoints": strings.Join(c.Endpoints, ",")}
	for _, key := range []string{"etcdUsername", "etcdPassword", "etcdKeyFile", "etcdCertFile", "etcdCACertFile"} {
		set(spec, key, c.settings[key])
	}
	return spec
}

// EtcdEnv gives the etcd settings as variables whose names start with prefix.
func (c *Config) EtcdEnv(prefix, datastoreType string) []string {
	var env []string
	spec := c.etcdSpec(datastoreType)
	for _, key := range slices.Sorted(maps.Keys(spec)) {
		env = append(env, prefix+variables[key]+"="+spec[key])
	}
	return env
}

// EtcdFile gives the etcd settings in the file format that goes with the type.
func (c *Config) EtcdFile(datastoreType string) ([]byte, error) {
	file := map[string]any{"apiVersion": "projectcalico.org/v3", "kind": "CalicoAPIConfig", "spec": c.etcdSpec(datastoreType)}
	if datastoreType == EtcdV2 {
		file["apiVersion"], file["kind"] = "v1", "calicoApiConfig"
	}
	return json.Marshal(file)
}

// HasInlineTLS reports whether keys or certificates are in the file itself.
func (c *Config) HasInlineTLS() bool {
	return c.settings["etcdKey"]+c.settings["etcdCert"]+c.settings["etcdCACert"] != ""
}

func (c *Config) hasTLSSettings() bool {
	return c.HasInlineTLS() || c.settings["etcdCertFile"]+c.settings["etcdCACertFile"] != ""
}
