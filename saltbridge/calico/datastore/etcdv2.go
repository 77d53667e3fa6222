package datastore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"
)

// Calico 2's keys.
const (
	ReadyKeyV2   = "/calico/v1/Ready"
	VersionKeyV2 = "/calico/v1/config/CalicoVersion"
)

const (
	keyNotFound = 100
	// answerTimeout is how long one etcd member may stay silent before the
	// next one is asked.
	answerTimeout = 5 * time.Second
)

// V2 is a client of etcd's v2 API, which etcd's Go module no longer covers.
type V2 struct {
	config *Config
	http   *http.Client
	// first is the endpoint that answered last.
	first atomic.Int64
}

// Entry is a key or a directory. The zero Entry stands for a missing key.
type Entry struct {
	Key           string  `json:"key"`
	Value         string  `json:"value"`
	Dir           bool    `json:"dir"`
	Nodes         []Entry `json:"nodes"`
	ModifiedIndex uint64  `json:"modifiedIndex"`
}

// OpenV2 sends no request.
func (c *Config) OpenV2() (*V2, error) {
	tlsConfig, err := c.etcdTLS()
	if err != nil {
		return nil, err
	}
	return &V2{config: c, http: &http.Client{
		Transport: &http.Transport{
			DialContext:           (&net.Dialer{Timeout: answerTimeout}).DialContext,
			TLSClientConfig:       tlsConfig,
			TLSHandshakeTimeout:   answerTimeout,
			ResponseHeaderTimeout: answerTimeout,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close drops the connections.
func (v *V2) Close() { v.http.CloseIdleConnections() }

// Get reads a key, or a directory with all below it, through the quorum.
func (v *V2) Get(ctx context.Context, key string) (Entry, error) {
	return v.request(ctx, http.MethodGet, key, url.Values{"quorum": {"true"}, "recursive": {"true"}})
}

// Replace sets a key, provided that it is still at the given index, or still
// missing if that is zero.
func (v *V2) Replace(ctx context.Context, key, value string, index uint64) error {
	query := url.Values{"value": {value}, "prevExist": {strconv.FormatBool(index > 0)}}
	if index > 0 {
		query.Set("prevIndex", strconv.FormatUint(index, 10))
	}
	_, err := v.request(ctx, http.MethodPut, key, query)
	return err
}

func (v *V2) request(ctx context.Context, method, key string, query url.Values) (Entry, error) {
	endpoints := v.config.Endpoints
	first := int(v.first.Load())
	var failure error
	for i := range endpoints {
		next := (first + i) % len(endpoints)
		entry, err := v.ask(ctx, method, endpoints[next]+"/v2/keys"+key+"?"+query.Encode())
		if err == nil {
			v.first.Store(int64(next))
			return entry, nil
		}
		if err = fmt.Errorf("%s: %w", endpoints[next], err); failure != nil {
			err = fmt.Errorf("%w; %w", failure, err)
		}
		failure = err
	}
	return Entry{}, fmt.Errorf("cannot reach %s through etcd's v2 API: %w", key, failure)
}

func (v *V2) ask(ctx context.Context, method, address string) (Entry, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return Entry{}, err
	}
	if user := v.config.settings["etcdUsername"]; user != "" {
		request.SetBasicAuth(user, v.config.settings["etcdPassword"])
	}
	response, err := v.http.Do(request)
	if err != nil {
		return Entry{}, errors.Unwrap(err)
	}
	defer response.Body.Close()
	var answer struct {
		Node      Entry  `json:"node"`
		ErrorCode int    `json:"errorCode"`
		Message   string `json:"message"`
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	switch {
	case err == nil && answer.Node.Key != "":
		return answer.Node, nil
	case answer.ErrorCode == keyNotFound && method == http.MethodGet:
		return Entry{}, nil
	case answer.Message != "":
		return Entry{}, errors.New(v.config.Scrub(answer.Message))
	case response.StatusCode == http.StatusNotFound:
		return Entry{}, errors.New("it does not serve that API (see etcd's --enable-v2)")
	case err != nil && response.StatusCode == http.StatusOK:
		return Entry{}, fmt.Errorf("its answer is unreadable: %w", err)
	}
	return Entry{}, fmt.Errorf("it answered %s", response.Status)
}

// IsTrue reads a flag as Calico does: "True" is false, like a missing key.
func (e Entry) IsTrue() bool { return e.Value == "true" }
