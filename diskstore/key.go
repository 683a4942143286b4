package diskstore

import (
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/fusebox/fusebox/internal/store"
)

// keyName holds the signing key in hexadecimal, on one line. The format's version is in the name.
const keyName = "signing-key.v1"

var _ store.KeyKeeper = (*disk)(nil)

// SigningKey also replaces a file that holds no key, which can only cost waiting visitors their places.
func (d *disk) SigningKey(ctx context.Context, offer []byte) ([]byte, error) {
	key, err := d.folder.readKey(len(offer))
	if key != nil {
		return key, nil
	}
	if err != nil {
		return nil, d.folder.wrapError(err)
	}
	// That lock also guards the temporary file.
	err = d.write(ctx, writingOverrides, overridesLock, func(root *os.Root) (err error) {
		key, err = d.folder.readKey(len(offer))
		if key != nil || err != nil {
			return err
		}
		key = offer
		return replace(root, keyName, []byte(hex.EncodeToString(offer)+"\n"))
	})
	return key, err
}

// readKey returns nil unless the folder has a key of this size.
func (f folder) readKey(size int) ([]byte, error) {
	data, err := fs.ReadFile(os.DirFS(string(f)), keyName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	key, _ := hex.DecodeString(strings.TrimSpace(strings.TrimPrefix(string(data), byteOrderMark)))
	if len(key) != size {
		return nil, err
	}
	return key, nil
}
