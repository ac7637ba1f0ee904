package ev

import (
	"net/netip"
	"testing"
)

func TestAZoneSurvivesTheKernelsFormOfAnAddress(t *testing.T) {
	for zone, want := range map[string]string{"lo": "[fe80::1%lo]:80", "1": "[fe80::1%lo]:80", "unknown": "[fe80::1]:80"} {
		var raw rawAddr
		raw.set(netip.MustParseAddrPort("[fe80::1%" + zone + "]:80"))
		mustEqual(t, tcpAddr(raw.get()).String(), want)
	}
}
