package fuseapp_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/fusebox/fusebox/fuseapp"
)

func Example() {
	path, cleanUp := rulesFile("guards: {inventory: {timeout: 200ms, breaker: {}}}")
	defer cleanUp()
	if err := runService(context.Background(), path); err != nil {
		fmt.Println(err)
	}
	// Output: 200ms
}

func runService(ctx context.Context, path string) error {
	app, err := fuseapp.Start(ctx, path)
	if err != nil {
		return err
	}
	defer app.Close()

	fmt.Println(app.Guard("inventory").Timeout())
	return nil
}

// rulesFile writes the rules, and keeps the example away from the usual port and state folder.
func rulesFile(yaml string) (path string, cleanUp func()) {
	dir, err := os.MkdirTemp("", "fuseapp")
	if err != nil {
		log.Fatal(err)
	}
	path = filepath.Join(dir, "fusebox.yaml")
	if err := os.WriteFile(path, []byte(yaml), 0o600); err != nil {
		log.Fatal(err)
	}
	os.Setenv("FUSEBOX_PANEL", "127.0.0.1:0")
	os.Setenv("FUSEBOX_STATE", filepath.Join(dir, "state"))
	return path, func() { os.RemoveAll(dir) }
}
