package etcd

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// connection leads to one endpoint, and fails at once if that is down. etcd's
// own client would wait, or ask another member.
type connection struct {
	*grpc.ClientConn
	address *url.URL
	tls     *tls.Config
}

func (t Target) connect(endpoint string) (*connection, error) {
	address, err := t.parseEndpoint(endpoint)
	if err != nil {
		return nil, err
	}
	c, transport := &connection{address: address}, insecure.NewCredentials()
	if address.Scheme == "https" {
		if c.tls, err = t.tlsConfig(); err != nil {
			return nil, err
		}
		transport = credentials.NewTLS(c.tls)
	}
	c.ClientConn, err = grpc.NewClient("passthrough:///"+address.Host, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	return c, err
}

// status is answered without a quorum.
func (c *connection) status(ctx context.Context) (*pb.StatusResponse, error) {
	answer, err := pb.NewMaintenanceClient(c).Status(ctx, &pb.StatusRequest{})
	return answer, explain(err)
}

// read succeeds only on a member that has a quorum behind it, and has applied
// all that was committed before the call.
func (c *connection) read(ctx context.Context) error {
	_, err := pb.NewKVClient(c).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
	// Rights are checked after the quorum has answered.
	if status.Code(err) == codes.PermissionDenied {
		return nil
	}
	return explain(err)
}

// quota reads the limit of the database's size from the metrics, which is the
// only place that has it before etcd 3.6. It returns 0 if they are not served.
func (c *connection) quota(ctx context.Context) int64 {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.address.JoinPath("metrics").String(), nil)
	if err != nil {
		return 0
	}
	answer, err := (&http.Transport{TLSClientConfig: c.tls, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0
	}
	defer answer.Body.Close()
	const maxMetrics = 8 << 20
	for lines := bufio.NewScanner(io.LimitReader(answer.Body, maxMetrics)); lines.Scan(); {
		if value, ok := strings.CutPrefix(lines.Text(), "etcd_server_quota_backend_bytes "); ok {
			bytes, _ := strconv.ParseFloat(value, 64)
			return int64(bytes)
		}
	}
	return 0
}

// explain replaces gRPC's wrapping with the cause.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if code := status.Code(err); code == codes.DeadlineExceeded || code == codes.Canceled {
		return errors.New("it did not answer in time")
	}
	cause := status.Convert(err).Message()
	if _, inner, wrapped := strings.Cut(cause, "desc = "); wrapped {
		cause = strings.Trim(inner, `"`)
	}
	for _, prefix := range []string{"transport: ", "Error while dialing: ", "etcdserver: "} {
		cause = strings.TrimPrefix(cause, prefix)
	}
	return errors.New(cause)
}
