package faults

import (
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"time"
)

// Match chooses calls. The proxy calls its matches one at a time, so they may
// keep state, but must not call the proxy.
type Match func(Call) bool

// Action matches calls with one of the names.
func Action(names ...string) Match {
	return func(c Call) bool { return slices.Contains(names, c.Action) }
}

// Mentions matches calls whose URL or body holds the text.
func Mentions(text string) Match {
	return func(c Call) bool { return strings.Contains(c.URL, text) || strings.Contains(c.Body, text) }
}

// Mutating matches calls that change something.
func Mutating(c Call) bool { return c.Mutating }

// Claims matches calls that take, renew or release the claim in a cluster's record.
func Claims(c Call) bool { return c.Claim }

// Nth matches only the nth call, from 1, of those that reach it.
func Nth(n int) Match {
	seen := 0
	return func(Call) bool { seen++; return seen == n }
}

// First matches the first n calls that reach it.
func First(n int) Match {
	seen := 0
	return func(Call) bool { seen++; return seen <= n }
}

// Share matches a share of calls, between 0 and 1, drawn from the seed.
func Share(share float64, seed uint64) Match {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(Call) bool { return random.Float64() < share }
}

// Fault answers a call, or forwards it, or both.
type Fault func(*Exchange)

// Fail answers with an error. The cloud never sees the call.
func Fail(status int, code string) Fault {
	return func(x *Exchange) { x.dialect.Refuse(x.Writer, x.Call, status, code) }
}

// Throttle tells the client to slow down. The cloud never sees the call.
func Throttle(x *Exchange) { x.dialect.Throttle(x.Writer, x.Call) }

// Delay makes a call wait before the cloud sees it.
func Delay(d time.Duration) Fault { return Before(func(Call) { time.Sleep(d) }) }

// Hold makes calls wait until release is closed. A call whose client leaves
// first never reaches the cloud.
func Hold(release <-chan struct{}) Fault {
	return func(x *Exchange) {
		select {
		case <-release:
			x.Forward()
		case <-x.Request.Context().Done():
		}
	}
}

// Before runs a hook and then lets the cloud act.
func Before(hook func(Call)) Fault {
	return func(x *Exchange) {
		hook(x.Call)
		x.Forward()
	}
}

// After runs a hook when the cloud has acted and the client does not yet know.
func After(hook func(Call)) Fault {
	return Rewrite(func(call Call, body []byte) []byte {
		hook(call)
		return body
	})
}

// Rewrite changes the body of the cloud's reply, to make a listing stale, say.
func Rewrite(change func(call Call, body []byte) []byte) Fault {
	return func(x *Exchange) {
		client, reply := x.Writer, httptest.NewRecorder()
		x.Writer = reply
		x.Request.Header.Del("Accept-Encoding")
		x.Forward()
		x.Call.Status = reply.Code
		body := change(x.Call, reply.Body.Bytes())
		maps.Copy(client.Header(), reply.Header())
		if x.Call.Method != http.MethodHead {
			client.Header().Del("Content-Length")
		}
		client.WriteHeader(reply.Code)
		_, _ = client.Write(body) // the hook may have killed the client
	}
}

// DropReply lets the cloud act and then breaks the connection.
func DropReply(x *Exchange) {
	x.Writer = httptest.NewRecorder()
	x.Forward()
	panic(http.ErrAbortHandler)
}
