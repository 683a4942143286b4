package deploytest

import (
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// An image is what the Dockerfile says.
type image struct {
	steps                []string    // of RUN
	copies               [][2]string // from the build stage
	env, entrypoint, cmd []string
	user, volumeOwner    int
	workDir, volume      string
}

func readDockerfile() (im image, err error) {
	data, err := os.ReadFile(deploy + "Dockerfile")
	for line := range strings.Lines(string(data)) {
		instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		var bad error
		switch words := strings.Fields(rest); instruction {
		case "RUN":
			im.steps = append(im.steps, rest)
		case "COPY":
			if words[0] == "--from=build" {
				im.copies = append(im.copies, [2]string(words[len(words)-2:]))
				fmt.Sscanf(words[1], "--chown=%d", &im.volumeOwner)
			}
		case "ENV":
			im.env = append(im.env, words...)
		case "USER":
			_, bad = fmt.Sscanf(rest, "%d", &im.user)
		case "WORKDIR":
			im.workDir = rest
		case "VOLUME":
			im.volume = rest
		case "ENTRYPOINT":
			bad = json.Unmarshal([]byte(rest), &im.entrypoint)
		case "CMD":
			bad = json.Unmarshal([]byte(rest), &im.cmd)
		}
		err = errors.Join(err, bad)
	}
	return im, err
}

// buildImage runs the Dockerfile's build steps with this machine's Go, and copies the image's files to imageRoot.
func buildImage(dir string) error {
	im, err := readDockerfile()
	if err != nil {
		return err
	}
	move := strings.NewReplacer("/out/", dir+"/out/").Replace
	script := []string{"chmod 755 " + dir, "cd " + root, "VERSION=test"}
	for _, step := range im.steps {
		script = append(script, move(step))
	}
	for _, c := range im.copies {
		script = append(script, "mkdir -p "+filepath.Dir(imageRoot+c[1]), "cp -RL "+move(c[0])+" "+imageRoot+c[1])
	}
	script = append(script, "mkdir -p "+imageRoot+im.workDir+" "+imageRoot+"/proc", "chmod -R a+rX "+imageRoot)
	return runCommand(exec.Command("sh", "-ec", strings.Join(script, "\n")))
}

// manualRules returns the rules file that the manual starts with.
func manualRules(t *testing.T) string {
	t.Helper()
	return regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(read(t, root+"/docs/reference/deploying.md"))[1]
}

func TestTheImageServesAndKeepsOverridesInItsVolume(t *testing.T) {
	parallel(t)
	c := newContainer(t)
	if im := c.image; im.user == 0 || im.volumeOwner != im.user || im.volume != stateDir {
		t.Fatalf("the user is %d, and the volume %s belongs to %d", im.user, im.volume, im.volumeOwner)
	}
	write(t, filepath.Join(c.rules, "fusebox.yaml"), c.move(manualRules(t)))
	c.want("is valid", "fusebox", "check", "--strict", "fusebox.yaml")

	line := slices.Concat(c.image.entrypoint, c.image.cmd)
	p := c.serve(line)
	c.get(8080, "/").Want(t, http.StatusOK, "hello")
	c.want("app", "fusebox", "breaker", "open", "app")
	p.signal(t, syscall.SIGTERM)
	webtest.Must(t, p.wait())

	read(t, filepath.Join(c.state, "overrides.json"))
	c.serve(line)
	c.get(8080, "/").Want(t, http.StatusServiceUnavailable, "", "Fusebox-Reason: open")
}

func TestTheImageIsStaticAndReadOnly(t *testing.T) {
	needIsolation(t)
	file, err := elf.Open(binary)
	webtest.Must(t, err)
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary needs a dynamic loader")
	}
	c := newContainer(t)
	c.want("version test", "fusebox", "--version")
	if out, err := c.exec("fusebox", "init", "--upstream", "http://"+appAddress); err == nil || !strings.Contains(out, "read-only") {
		t.Errorf("writing outside the volume: %v\n%s", err, out)
	}
}
