package workload

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// StatusOf judges an object that was read without its type. It reports
// false for anything but a Deployment, DaemonSet or StatefulSet.
func StatusOf(object *unstructured.Unstructured) (status Status, isWorkload bool) {
	switch object.GroupVersionKind().GroupKind().String() {
	case "Deployment.apps":
		return typedStatus(object, deploymentStatus), true
	case "DaemonSet.apps":
		return typedStatus(object, daemonSetStatus), true
	case "StatefulSet.apps":
		return typedStatus(object, statefulSetStatus), true
	}
	return Status{}, false
}

func typedStatus[T any](object *unstructured.Unstructured, statusOf func(*T) Status) Status {
	typed := new(T)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, typed); err != nil {
		return Status{Missing: "it cannot be read: " + err.Error()}
	}
	return statusOf(typed)
}
