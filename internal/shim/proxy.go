package shim

import (
	"log/slog"
	"net/url"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_2/types"
	"golang.org/x/net/http/httpproxy"

	"provisioner/internal/cluster"
)

func proxyFor(source *url.URL, proxy *cluster.Proxy, log *slog.Logger) types.Proxy {
	var result types.Proxy
	if proxy == nil || proxy.HTTP == "" && proxy.HTTPS == "" {
		return result
	}
	// Ignition refuses a repeated noProxy entry and an empty URL.
	for entry := range strings.SplitSeq(strings.Join(proxy.NoProxy, ","), ",") {
		if item := types.NoProxyItem(strings.TrimSpace(entry)); item != "" && !slices.Contains(result.NoProxy, item) {
			result.NoProxy = append(result.NoProxy, item)
		}
	}
	if proxy.HTTP != "" {
		result.HTTPProxy = new(proxy.HTTP)
	}
	switch {
	case proxy.HTTPS != "":
		result.HTTPSProxy = new(proxy.HTTPS)
	case source.Scheme == "https" && !exempt(source, proxy):
		// Ignition would go direct, which a site that needs a proxy does not allow.
		result.HTTPSProxy = new(proxy.HTTP)
		if log != nil {
			log.Info("httpsProxy is not set, so the bootstrap machine uses httpProxy to fetch its config from " + source.Host)
		}
	}
	return result
}

// exempt applies noProxy with the library that Ignition applies it with.
func exempt(source *url.URL, proxy *cluster.Proxy) bool {
	config := httpproxy.Config{HTTPSProxy: proxy.HTTP, NoProxy: strings.Join(proxy.NoProxy, ",")}
	through, err := config.ProxyFunc()(source)
	return err == nil && through == nil
}

func proxySize(proxy types.Proxy) int {
	size := 0
	for _, address := range []*string{proxy.HTTPProxy, proxy.HTTPSProxy} {
		if address != nil {
			size += len(*address)
		}
	}
	for _, item := range proxy.NoProxy {
		size += len(item) + len(`"",`)
	}
	return size
}
