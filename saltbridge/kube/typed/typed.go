// Package typed has client-go's typed clients for the few kinds that saltbridge
// uses. The whole clientset would add a third to the binary and to its start,
// since it registers every version of every kind.
package typed

import (
	"net/http"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
)

var groups = map[schema.GroupVersion]func(*runtime.Scheme) error{
	corev1.SchemeGroupVersion:          corev1.AddToScheme,
	appsv1.SchemeGroupVersion:          appsv1.AddToScheme,
	authorizationv1.SchemeGroupVersion: authorizationv1.AddToScheme,
	coordinationv1.SchemeGroupVersion:  coordinationv1.AddToScheme,
	discoveryv1.SchemeGroupVersion:     discoveryv1.AddToScheme,
	policyv1.SchemeGroupVersion:        policyv1.AddToScheme,
	storagev1.SchemeGroupVersion:       storagev1.AddToScheme,
}

var scheme = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	for _, add := range groups {
		utilruntime.Must(add(scheme))
	}
	return scheme
})

// Parameters encodes a request's options.
func Parameters() runtime.ParameterCodec { return runtime.NewParameterCodec(scheme()) }

// API is the clients for one server, which share a connection and a rate limit.
type API struct {
	clients map[schema.GroupVersion]*rest.RESTClient
}

// New sends no request.
func New(config *rest.Config) (*API, error) {
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return NewOver(config, connection)
}

// NewOver is New for a caller that closes the connection itself.
func NewOver(config *rest.Config, connection *http.Client) (*API, error) {
	api, shared := &API{clients: map[schema.GroupVersion]*rest.RESTClient{}}, *config
	shared.NegotiatedSerializer = serializer.NewCodecFactory(scheme()).WithoutConversion()
	if shared.QPS > 0 {
		shared.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(shared.QPS, shared.Burst)
	}
	for group := range groups {
		shared.GroupVersion, shared.APIPath = &group, "/apis"
		if group == corev1.SchemeGroupVersion {
			shared.APIPath = "/api"
		}
		var err error
		if api.clients[group], err = rest.RESTClientForConfigAndClient(&shared, connection); err != nil {
			return nil, err
		}
	}
	return api, nil
}

// REST makes requests to the core group, or with AbsPath to any path.
func (a *API) REST() rest.Interface { return a.clients[corev1.SchemeGroupVersion] }

type pointerTo[T any] interface {
	*T
	runtime.Object
}

type pointerToObject[T any] interface {
	pointerTo[T]
	metav1.Object
}

func client[T, List any, P pointerToObject[T], PList pointerTo[List]](
	a *API, group schema.GroupVersion, resource, namespace string,
) *gentype.ClientWithList[P, PList] {
	newObject, newList := func() P { return new(T) }, func() PList { return new(List) }
	return gentype.NewClientWithList(resource, a.clients[group], Parameters(), namespace, newObject, newList, gentype.PrefersProtobuf[P]())
}
