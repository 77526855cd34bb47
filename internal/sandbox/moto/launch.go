package moto

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"provisioner/internal/process"
)

const startTimeout = 5 * time.Minute

//go:embed launcher/*.py launcher/images.json
var launcher embed.FS

// launch runs the launcher with the Python that moto is installed for.
func launch(ctx context.Context, dir string) (*process.Process, *url.URL, error) {
	script, err := exec.LookPath("moto_server")
	if err != nil {
		return nil, nil, fmt.Errorf("%w; `make setup` installs it", err)
	}
	if script, err = filepath.EvalSymlinks(script); err != nil {
		return nil, nil, err
	}
	if err := os.CopyFS(dir, launcher); err != nil {
		return nil, nil, err
	}
	portFile := filepath.Join(dir, "port")
	server, err := process.Start(process.Spec{
		Name: "moto", Path: filepath.Join(filepath.Dir(script), "python"),
		Args: []string{"-s", "server.py", portFile}, Dir: filepath.Join(dir, "launcher"),
		Env: []string{
			"HOME=" + dir, "AWS_EC2_METADATA_DISABLED=true",
			"MOTO_AMIS_PATH=images.json", "MOTO_ENABLE_AMI_VALIDATION=true", "MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION=true",
		},
	})
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	address := &url.URL{Scheme: "http"}
	err = server.WaitReady(ctx, func(context.Context) error {
		line, err := os.ReadFile(portFile)
		port, complete := strings.CutSuffix(string(line), "\n")
		if err != nil || !complete {
			return errors.New("it is not listening yet")
		}
		address.Host = "127.0.0.1:" + port
		return nil
	})
	if err != nil {
		server.Kill()
		return nil, nil, err
	}
	return server, address, nil
}
