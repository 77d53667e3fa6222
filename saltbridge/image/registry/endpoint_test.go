package registry

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// throughProxy sends all of a source's requests, whatever host they name, to one site.
func throughProxy(t *testing.T, source *Source, to *site) {
	proxy := serve(t, to.Config.Handler, func(w http.ResponseWriter, r *http.Request, _ int) bool {
		if r.Method != http.MethodConnect {
			return false
		}
		upstream := must(net.Dial("tcp", to.host()))
		defer upstream.Close()
		client, _, _ := w.(http.Hijacker).Hijack()
		defer client.Close()
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(upstream, client) //nolint:errcheck // Either side may hang up.
		_, _ = io.Copy(client, upstream)
		return true
	})
	source.Proxy = func(*url.URL) (*url.URL, error) { return url.Parse(proxy.URL) }
}

func TestPlainHTTPBeyondLoopbackMustBeConfigured(t *testing.T) {
	images := newStore(t)
	for _, host := range []string{"registry.test", "192.0.2.1:5000"} {
		site, source, query := serve(t, images, nil), newSource(), queryFor(host+"/tools:v1")
		throughProxy(t, source, site)
		wantFailure(t, source, query, image.ErrUnavailable, "set plain_http")
		if len(site.requests("")) > 0 {
			t.Error("a request was sent in the clear")
		}
		source.Hosts[host] = Host{PlainHTTP: true}
		wantImage(t, source, query, images)

		source.Hosts, source.CertDirs = nil, []string{t.TempDir()}
		writeFile(t, `server = "http://`+host+`"`, source.CertDirs[0], host, "hosts.toml")
		wantImage(t, source, query, images)
	}
}

// This asks the rule alone: nothing is dialled.
func TestWhereARegistryMaySendUs(t *testing.T) {
	settings := Settings{Hosts: map[string]Host{"allowed.test": {PlainHTTP: true}}}
	for pair, want := range map[[2]string]bool{
		{"https://a.test", "https://b.test"}:         true,
		{"https://a.test", "http://a.test"}:          false,
		{"https://a.test", "http://127.0.0.1"}:       false,
		{"https://a.test", "http://allowed.test"}:    true,
		{"https://a.test", "https://[fe80::1]"}:      false,
		{"https://localhost:1", "http://127.0.0.1"}:  true,
		{"https://localhost:1", "http://192.0.2.1"}:  false,
		{"https://[fe80::1]", "https://[fe80::1]:2"}: true,
	} {
		err := settings.mayFollow(endpoint{root: *must(url.Parse(pair[0]))}, must(url.Parse(pair[1])), false)
		if (err == nil) != want {
			t.Errorf("%v: got %v", pair, err)
		}
	}
}

func TestCertificates(t *testing.T) {
	images := newStore(t)
	site := newSite(t, images, nil)
	site.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	site.StartTLS()
	cert := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: site.Certificate().Raw}))
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(site.TLS.Certificates[0].PrivateKey))}))
	query := queryFor(site.host() + "/tools:v1")
	for name, c := range map[string]struct {
		folder  string
		files   map[string]string
		failure string
	}{
		"none":           {failure: "give its CA"},
		"no client":      {site.host(), map[string]string{"ca.crt": cert}, "cannot reach"},
		"another host's": {"other.test", map[string]string{"ca.crt": cert, "a.cert": cert + key}, "give its CA"},
		"not PEM":        {site.host(), map[string]string{"ca.crt": "x"}, "ca.crt: it holds no certificate"},
		"Docker":         {folder: site.host(), files: map[string]string{"ca.crt": cert, "a.cert": cert, "a.key": key}},
		"containerd":     {folder: strings.Replace(site.host(), ":", "_", 1) + "_", files: map[string]string{"ca": cert, "c": cert, "k": key, "hosts.toml": "ca = 'ca'\r\nclient = [['c', 'k']]"}},
		"skip_verify":    {folder: "_default", files: map[string]string{"both": cert + key, "hosts.toml": "skip_verify = true\nclient = 'both'"}},
		"malformed":      {site.host(), map[string]string{"hosts.toml": "\nserver = "}, "hosts.toml: line 2"},
	} {
		t.Run(name, func(t *testing.T) {
			source := newSource()
			source.CertDirs = []string{filepath.Join(t.TempDir(), "absent"), t.TempDir()}
			for file, text := range c.files {
				writeFile(t, text, source.CertDirs[1], c.folder, file)
			}
			if c.failure == "" {
				wantImage(t, source, query, images)
			} else {
				wantFailure(t, source, query, nil, c.failure)
			}
		})
	}
	t.Run("configured, through a proxy", func(t *testing.T) {
		source, both := newSource(), writeFile(t, cert+key, t.TempDir(), "both")
		throughProxy(t, source, site)
		source.Hosts["example.com"] = Host{TLS: TLS{CAFiles: []string{both}, KeyPairs: []KeyPair{{both, both}}}}
		wantImage(t, source, queryFor("example.com/tools:v1"), images)
	})
}

func TestMirrors(t *testing.T) {
	images := newStore(t)
	gone := serve(t, nil, nil)
	gone.Close()
	images.push(t, "cache/tools:v1")
	lacking, failing, limited := serve(t, nil, answer(404)), serve(t, nil, answer(503)), serve(t, nil, answer(429, "Retry-After", "3600"))
	good, origin, source := serve(t, images, nil), serve(t, images, nil), newSource()
	source.Hosts[origin.host()] = Host{Mirrors: []string{gone.URL, lacking.URL, failing.URL, limited.URL, good.host() + "/cache/"}}
	query := queryFor(origin.host() + "/tools:v1")
	wantImage(t, source, query, images)
	if len(origin.requests("")) > 0 || good.requests("")[0].URL.Query().Get("ns") != origin.host() {
		t.Error("want only the mirror asked, and told the registry's name")
	}

	// A mirror's 404 does not say that the image is missing.
	good.Close()
	origin.Close()
	text := wantFailure(t, source, query, image.ErrUnavailable, "cannot reach "+origin.host())
	if _, err := fetch(t.Context(), source, query); errors.Is(err, image.ErrNotFound) || !strings.Contains(text, lacking.host()+" answered 404") {
		t.Errorf("got %v", err)
	}
}

func TestAMirrorThatMayNotResolveServesOnlyDigests(t *testing.T) {
	images, source := newStore(t), newSource()
	mirror, origin := serve(t, images, nil), serve(t, images, nil)
	source.CertDirs = []string{t.TempDir()}
	writeFile(t, fmt.Sprintf("[host.%q]\ncapabilities = ['pull']\n[host.%[1]q.header]\nx-site = 'a'", mirror.URL), source.CertDirs[0], origin.host(), "hosts.toml")
	wantImage(t, source, queryFor(origin.host()+"/tools:v1"), images)
	if len(mirror.requests("manifests")) > 0 || len(origin.requests("blobs")) > 0 || mirror.requests("blobs")[0].Header.Get("X-Site") != "a" {
		t.Error("want the tag from the registry, and the blobs from the mirror with its header")
	}
}

const sampleHosts = `server = "main.test"
[host."https://z.test/v2/cache"]
override_path = true
[host."push.test"]
capabilities = ["push"]
[host."http://a.test:5000/base/"]
ca = ["/ca.pem"]
`

func TestEndpoints(t *testing.T) {
	settings := Settings{CertDirs: []string{t.TempDir()}, Hosts: map[string]Host{keychain.Hub: {Mirrors: []string{"first.test/v2/"}}}}
	writeFile(t, sampleHosts, settings.CertDirs[0], "listed.test", "hosts.toml")
	for host, want := range map[string]string{
		keychain.Hub:  "https://first.test/v2 https://registry-1.docker.io/v2",
		"listed.test": "https://z.test/v2/cache https://a.test:5000/base/v2 https://main.test/v2",
	} {
		var roots []string
		for _, e := range must(settings.endpoints(host)) {
			roots = append(roots, e.root.String()+e.prefix)
		}
		if got := strings.Join(roots, " "); got != want {
			t.Errorf("%s: got %s, want %s", host, got, want)
		}
	}
}

func FuzzHostsFile(f *testing.F) {
	f.Add([]byte(sampleHosts))
	f.Add([]byte("client = [['a', 'b'], 'c']\n[header]\nx = ['y']"))
	f.Fuzz(func(t *testing.T, text []byte) {
		endpoints, _ := parseHosts(text, "/certs", url.URL{Scheme: "https", Host: "a.test"})
		for _, e := range endpoints {
			if e.root.Host == "" || e.root.User != nil || !strings.HasPrefix(e.root.Scheme, "http") {
				t.Errorf("got the address %v", e.root)
			}
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("120", "")
	f.Add("Mon, 01 Jan 2001 06:00:00 GMT", "Mon, 01 Jan 2001 00:00:00 GMT")
	f.Fuzz(func(t *testing.T, value, date string) {
		if got := parseRetryAfter(http.Header{"Retry-After": {value}, "Date": {date}}); got < 0 {
			t.Errorf("got %v", got)
		}
	})
}
