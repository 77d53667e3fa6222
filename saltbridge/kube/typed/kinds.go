package typed

import (
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/gentype"
)

func (a *API) Nodes() *gentype.ClientWithList[*corev1.Node, *corev1.NodeList] {
	return client[corev1.Node, corev1.NodeList](a, corev1.SchemeGroupVersion, "nodes", "")
}

func (a *API) Namespaces() *gentype.ClientWithList[*corev1.Namespace, *corev1.NamespaceList] {
	return client[corev1.Namespace, corev1.NamespaceList](a, corev1.SchemeGroupVersion, "namespaces", "")
}

func (a *API) Pods(namespace string) *gentype.ClientWithList[*corev1.Pod, *corev1.PodList] {
	return client[corev1.Pod, corev1.PodList](a, corev1.SchemeGroupVersion, "pods", namespace)
}

func (a *API) Secrets(namespace string) *gentype.ClientWithList[*corev1.Secret, *corev1.SecretList] {
	return client[corev1.Secret, corev1.SecretList](a, corev1.SchemeGroupVersion, "secrets", namespace)
}

func (a *API) ConfigMaps(namespace string) *gentype.ClientWithList[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return client[corev1.ConfigMap, corev1.ConfigMapList](a, corev1.SchemeGroupVersion, "configmaps", namespace)
}

func (a *API) PersistentVolumeClaims(namespace string) *gentype.ClientWithList[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList] {
	return client[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList](a, corev1.SchemeGroupVersion, "persistentvolumeclaims", namespace)
}

//nolint:staticcheck // A kubelet may read these, and not the EndpointSlices that replace them.
func (a *API) Endpoints(namespace string) *gentype.ClientWithList[*corev1.Endpoints, *corev1.EndpointsList] {
	return client[corev1.Endpoints, corev1.EndpointsList](a, corev1.SchemeGroupVersion, "endpoints", namespace)
}

func (a *API) Events(namespace string) *gentype.ClientWithList[*corev1.Event, *corev1.EventList] {
	return client[corev1.Event, corev1.EventList](a, corev1.SchemeGroupVersion, "events", namespace)
}

func (a *API) Deployments(namespace string) *gentype.ClientWithList[*appsv1.Deployment, *appsv1.DeploymentList] {
	return client[appsv1.Deployment, appsv1.DeploymentList](a, appsv1.SchemeGroupVersion, "deployments", namespace)
}

func (a *API) ReplicaSets(namespace string) *gentype.ClientWithList[*appsv1.ReplicaSet, *appsv1.ReplicaSetList] {
	return client[appsv1.ReplicaSet, appsv1.ReplicaSetList](a, appsv1.SchemeGroupVersion, "replicasets", namespace)
}

func (a *API) DaemonSets(namespace string) *gentype.ClientWithList[*appsv1.DaemonSet, *appsv1.DaemonSetList] {
	return client[appsv1.DaemonSet, appsv1.DaemonSetList](a, appsv1.SchemeGroupVersion, "daemonsets", namespace)
}

func (a *API) StatefulSets(namespace string) *gentype.ClientWithList[*appsv1.StatefulSet, *appsv1.StatefulSetList] {
	return client[appsv1.StatefulSet, appsv1.StatefulSetList](a, appsv1.SchemeGroupVersion, "statefulsets", namespace)
}

func (a *API) Leases(namespace string) *gentype.ClientWithList[*coordinationv1.Lease, *coordinationv1.LeaseList] {
	return client[coordinationv1.Lease, coordinationv1.LeaseList](a, coordinationv1.SchemeGroupVersion, "leases", namespace)
}

func (a *API) EndpointSlices(namespace string) *gentype.ClientWithList[*discoveryv1.EndpointSlice, *discoveryv1.EndpointSliceList] {
	return client[discoveryv1.EndpointSlice, discoveryv1.EndpointSliceList](a, discoveryv1.SchemeGroupVersion, "endpointslices", namespace)
}

func (a *API) PodDisruptionBudgets(namespace string) *gentype.ClientWithList[*policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudgetList] {
	return client[policyv1.PodDisruptionBudget, policyv1.PodDisruptionBudgetList](a, policyv1.SchemeGroupVersion, "poddisruptionbudgets", namespace)
}

func (a *API) VolumeAttachments() *gentype.ClientWithList[*storagev1.VolumeAttachment, *storagev1.VolumeAttachmentList] {
	return client[storagev1.VolumeAttachment, storagev1.VolumeAttachmentList](a, storagev1.SchemeGroupVersion, "volumeattachments", "")
}

func (a *API) SelfSubjectAccessReviews() *gentype.Client[*authorizationv1.SelfSubjectAccessReview] {
	newReview := func() *authorizationv1.SelfSubjectAccessReview { return &authorizationv1.SelfSubjectAccessReview{} }
	return gentype.NewClient("selfsubjectaccessreviews", a.clients[authorizationv1.SchemeGroupVersion], Parameters(), "", newReview)
}
