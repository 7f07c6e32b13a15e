package rootfs

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADeviceInsideTheRootIsNotOpened(t *testing.T) {
	root, err := Open("/dev")
	require.NoError(t, err)
	defer root.Close()
	_, err = root.Open("/zero")
	require.ErrorIs(t, err, ErrNotRegular)
}
