package staticpod

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// prober runs a container's probes as the kubelet does, since CRI knows nothing
// of readiness. Its errors show nothing that the container answered.
type prober struct {
	runtime   *criClient
	container corev1.Container
	id        string
	// podAddress is asked only by a probe that names no host.
	podAddress func(context.Context) (string, error)
}

func (p prober) run(ctx context.Context, probe *corev1.Probe) error {
	seconds := cmp.Or(probe.TimeoutSeconds, 1)
	if probe.Exec != nil {
		return p.exec(ctx, probe.Exec.Command, seconds)
	}
	var host string
	var port intstr.IntOrString
	var attempt func(ctx context.Context, address string) error
	switch {
	case probe.HTTPGet != nil:
		host, port = probe.HTTPGet.Host, probe.HTTPGet.Port
		attempt = func(ctx context.Context, address string) error { return probeHTTP(ctx, address, probe.HTTPGet) }
	case probe.TCPSocket != nil:
		host, port, attempt = probe.TCPSocket.Host, probe.TCPSocket.Port, probeTCP
	case probe.GRPC != nil:
		port = intstr.FromInt32(probe.GRPC.Port)
		attempt = func(ctx context.Context, address string) error { return probeGRPC(ctx, address, probe.GRPC) }
	default:
		return errors.New("it has none of exec, httpGet, tcpSocket and grpc")
	}
	address, err := p.address(ctx, host, port)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
	defer cancel()
	if err := attempt(ctx, address); err != nil {
		return fmt.Errorf("%s %w", address, err)
	}
	return nil
}

func (p prober) address(ctx context.Context, host string, port intstr.IntOrString) (address string, err error) {
	number := port.IntValue()
	for _, named := range p.container.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			number = int(named.ContainerPort)
		}
	}
	if number == 0 {
		return "", fmt.Errorf("the container has no port %q", port.String())
	}
	if host == "" {
		host, err = p.podAddress(ctx)
	}
	return net.JoinHostPort(host, strconv.Itoa(number)), err
}

// hasOutlived reports whether the kubelet would have ended the container by now,
// had this startup probe not passed. It need not pass a second time.
func hasOutlived(probe *corev1.Probe, started time.Time) bool {
	const defaultFailures, defaultPeriod = 3, 10
	period := max(cmp.Or(probe.PeriodSeconds, defaultPeriod), probe.TimeoutSeconds)
	seconds := probe.InitialDelaySeconds + (cmp.Or(probe.FailureThreshold, defaultFailures)+1)*period + corev1.DefaultTerminationGracePeriodSeconds
	return time.Since(started) > time.Duration(seconds)*time.Second
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand resolves $(NAME) and $$ as the kubelet does in a command.
func expand(word string, variables []corev1.EnvVar) string {
	return variableReference.ReplaceAllStringFunc(word, func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		value := reference
		for _, variable := range variables {
			if "$("+variable.Name+")" == reference {
				value = variable.Value
			}
		}
		return value
	})
}

func (p prober) exec(ctx context.Context, command []string, seconds int32) error {
	request := &cri.ExecSyncRequest{ContainerId: p.id, Timeout: int64(seconds)}
	for _, word := range command {
		request.Cmd = append(request.Cmd, expand(word, p.container.Env))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(seconds)*time.Second+answerTime)
	defer cancel()
	answer, err := p.runtime.ExecSync(ctx, request)
	if err != nil {
		return errors.New("its command could not be run, or did not end in time")
	}
	if answer.ExitCode != 0 {
		return fmt.Errorf("its command exits with status %d", answer.ExitCode)
	}
	return nil
}

var errNoAnswer = errors.New("does not answer")

func probeTCP(ctx context.Context, address string) error {
	connection, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return errNoAnswer
	}
	return connection.Close()
}

func probeHTTP(ctx context.Context, address string, get *corev1.HTTPGetAction) error {
	scheme := strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP)))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, scheme+"://"+address+"/"+strings.TrimPrefix(get.Path, "/"), nil)
	if err != nil {
		return errors.New("has a path that is malformed")
	}
	for _, header := range get.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	request.Host = request.Header.Get("Host")
	for name, value := range map[string]string{"User-Agent": "kube-probe/saltbridge", "Accept": "*/*"} {
		request.Header.Set(name, cmp.Or(request.Header.Get(name), value))
	}
	const maxRedirects = 10
	client := http.Client{
		// The kubelet verifies no certificate either.
		Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if next.URL.Hostname() != request.URL.Hostname() {
				return http.ErrUseLastResponse
			}
			if len(earlier) >= maxRedirects {
				return errNoAnswer
			}
			return nil
		},
	}
	answer, err := client.Do(request)
	if err != nil {
		return errNoAnswer
	}
	defer answer.Body.Close()
	if answer.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("answers with status %d", answer.StatusCode)
	}
	return nil
}

func probeGRPC(ctx context.Context, address string, action *corev1.GRPCAction) error {
	connection, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return errNoAnswer
	}
	defer connection.Close()
	service := cmp.Or(action.Service, new(""))
	answer, err := health.NewHealthClient(connection).Check(ctx, &health.HealthCheckRequest{Service: *service})
	if err != nil {
		return errNoAnswer
	}
	if answer.Status != health.HealthCheckResponse_SERVING {
		return fmt.Errorf("answers %s", answer.Status)
	}
	return nil
}
