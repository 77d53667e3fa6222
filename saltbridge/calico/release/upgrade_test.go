package release

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/kube/workload"
)

// source makes a workload whose container has its name.
func source(t *testing.T, kind, namespace, name, image string) manifest.Object {
	t.Helper()
	text := fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {namespace: %s, name: %s},
		spec: {template: {spec: {containers: [{name: %[3]s, image: %q}]}}}}`, kind, namespace, name, image)
	set, err := manifest.Parse([]manifest.File{{Name: "new.yaml", Text: strings.ReplaceAll(text, "\t", " ")}})
	if err != nil {
		t.Fatal(err)
	}
	return set.Objects[0]
}

func TestWhichUpgradesMayBeMade(t *testing.T) {
	const digest = "@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	node := func(tag string) manifest.Object {
		return source(t, "DaemonSet", "kube-system", nodeContainer, "mirror:5000/calico/node"+tag)
	}
	operator := func(tag string) manifest.Object {
		return source(t, "Deployment", "tigera-operator", operatorContainer, "tigera/operator"+tag)
	}
	for _, c := range []struct {
		from, to         string
		source           manifest.Object
		byOperator, down bool
		refusal, warning string
	}{
		{from: "3.29.1", to: "3.30.2", source: node(":v3.30.2" + digest)},
		{from: "3.30.2", to: "3.30.1", source: node(":v3.30.1-amd64")},
		{from: "3.15.0", to: "3.32.0", source: node(":v3.32.0"), warning: "ownerReferences"},
		{from: "3.31.0", to: "3.33.0", source: node(":v3.33.0")},
		{from: "3.14.2", to: "3.32.0", source: node(":v3.32.0"), refusal: "go to v3.15 first"},
		{from: "3.30.9", to: "3.33.0", source: node(":v3.33.0"), refusal: "go to v3.31 first"},
		{from: "2.6.12", to: "3.15.0", source: node(":v3.15.0"), refusal: "migrate it"},
		{from: "3.30.2", to: "3.29.1", source: node(":v3.29.1"), refusal: "does not go back"},
		{from: "3.29.1 3.30.2", to: "3.29.1", source: node(":v3.29.1"), down: true},
		{from: "3.29.1", to: "3.30.2", source: node(":v3.30.2"), down: true, refusal: "0 of 1 pods"},
		{from: "", to: "3.30.2", source: node(":v3.30.2"), refusal: "does not tell its version"},
		{from: "3.29.1", to: "3.30.2", source: node(digest), refusal: "does not tell its version"},
		{from: "3.29.1", to: "3.30.2", source: node(":v3.33.0"), refusal: "is Calico v3.33.0 and not v3.30.2"},
		{from: "3.29.1", to: "3.30.2", source: operator(":v1.38.3"), refusal: "would add tigera-operator/"},
		{from: "3.29.1", to: "3.30.2", source: source(t, "Deployment", "web", "web", "web"), refusal: "does not hold"},
		{byOperator: true, from: "3.29.1", to: "3.30.2", source: operator(":v1.38.3")},
		{byOperator: true, from: "3.30.2", to: "3.30.2", source: operator(":v1.38.4"), refusal: "give the version that it installs"},
		{byOperator: true, from: "3.30.2", to: "3.30.2", source: operator(":v1.38.3")},
		{byOperator: true, from: "3.30.1", to: "3.30.1", source: operator(":v1.38.1")},
		{byOperator: true, from: "3.32.1", to: "3.33.0", source: operator(":v3.33.0")},
		{byOperator: true, from: "3.29.1", to: "3.30.2", source: operator(digest), warning: "only afterwards"},
		{byOperator: true, from: "3.29.1", to: "3.30.2", source: operator(":v1.40.0"), refusal: "is Calico v3.31"},
		{byOperator: true, from: "3.29.1", to: "3.30.2", source: node(":v3.30.2"), refusal: "would add kube-system/"},
	} {
		upgrade := Upgrade{Installed: &Installed{}, Manifests: []manifest.Object{c.source}}
		upgrade.Node, _ = workload.StatusOf(node(":old").Unstructured)
		if c.down {
			upgrade.Node.Wanted = 1
		}
		if upgrade.Workloads = []workload.Status{upgrade.Node}; c.byOperator {
			running, _ := workload.StatusOf(operator(":v1.38.3").Unstructured)
			upgrade.Operator = &running
		}
		upgrade.To, _ = calico.ParseVersion(c.to)
		for text := range strings.FieldsSeq(c.from) {
			version, _ := calico.ParseVersion(text)
			upgrade.From = append(upgrade.From, version)
		}
		warnings, err := upgrade.Check()
		warning := strings.Join(warnings, " ")
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) ||
			(warning == "") != (c.warning == "") || !strings.Contains(warning, c.warning) {
			t.Errorf("%s to %s: got %v and %q, want %q and %q", c.from, c.to, err, warning, c.refusal, c.warning)
		}
	}
}

func TestAnUpgradeHasEndedOnlyOnEvidence(t *testing.T) {
	old, target := calico.Version{3, 29, 1}, calico.Version{3, 30, 2}
	for _, c := range []struct {
		image, missing string
		reported       calico.Version
		ended          bool
	}{
		{image: "node:v3.30.2", ended: true},
		{image: "node:v3.30.2", missing: "1 of 2 pods are updated"},
		{image: "node:v3.30.2", reported: old},
		{image: "node:v3.29.1", reported: target},
		{image: "node", reported: target, ended: true},
		{image: "node"},
	} {
		pod := corev1.PodSpec{Containers: []corev1.Container{{Name: nodeContainer, Image: c.image}}}
		node := workload.Status{Pod: pod, Missing: c.missing}
		installed := Installed{Node: node, Workloads: []workload.Status{node}, Reported: c.reported}
		if missing := installed.Missing(target); (len(missing) == 0) != c.ended {
			t.Errorf("%+v: missing is %q", c, missing)
		}
	}
}
