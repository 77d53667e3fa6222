package registry

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
)

func attached(t *testing.T, f fault) (documents []string, err error) {
	behind := newStore(t)
	repository := must(newSource().Repository(queryFor(serve(t, behind, f).host() + "/tools:v1")))
	defer repository.Close()
	err = repository.Attached(t.Context(), behind.digest, func(document []byte) bool {
		documents = append(documents, string(document))
		return true
	})
	return documents, err
}

func TestEveryPageOfReferrersIsRead(t *testing.T) {
	documents, err := attached(t, func(w http.ResponseWriter, r *http.Request, _ int) bool {
		if !strings.Contains(r.URL.Path, "/referrers/") {
			return false
		}
		page := r.URL.Query().Get("last")
		if page == "" {
			w.Header().Set("Link", fmt.Sprintf(`<%s?n=1&last=a>; rel="next"`, r.URL.Path))
		}
		fmt.Fprint(w, "after "+page)
		return true
	})
	if err != nil || !slices.Equal(documents, []string{"after ", "after a"}) {
		t.Errorf("got %q, %v", documents, err)
	}
}

func TestOnlyAnAnswerSaysThatNothingIsAttached(t *testing.T) {
	for status, want := range map[int]error{400: nil, 404: nil, 405: nil, 501: nil, 503: image.ErrUnavailable} {
		_, err := attached(t, func(w http.ResponseWriter, r *http.Request, n int) bool {
			return strings.Contains(r.URL.Path, "/referrers/") && answer(status)(w, r, n)
		})
		if !errors.Is(err, want) {
			t.Errorf("after %d: got %v, want %v", status, err, want)
		}
	}
}
