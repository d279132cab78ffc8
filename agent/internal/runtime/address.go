package runtime

import (
	"encoding/binary"
	"net/netip"
)

// AddressIn counts from the first address of an IPv4 subnet.
func AddressIn(subnet netip.Prefix, offset int) netip.Addr {
	number := binary.BigEndian.Uint32(subnet.Masked().Addr().AsSlice()) + uint32(offset)
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, number)))
}
