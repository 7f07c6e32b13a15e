package launch

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// User is who ran sudo.
type User struct {
	syscall.Credential
	// variables has those of the environment that sudo has set for root.
	variables map[string]string
}

// InvokingUser returns nil unless this process has become root by sudo.
func InvokingUser() (*User, error) {
	id := os.Getenv("SUDO_UID")
	if os.Geteuid() != 0 || id == "" || id == "0" {
		return nil, nil
	}
	uid, badUID := strconv.ParseUint(id, 10, 32)
	gid, badGID := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if err := errors.Join(badUID, badGID); err != nil {
		return nil, fmt.Errorf("SUDO_UID and SUDO_GID do not say who ran sudo: they are %q and %q", id, os.Getenv("SUDO_GID"))
	}
	u := &User{Credential: syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, variables: map[string]string{}}
	if name := os.Getenv("SUDO_USER"); name != "" {
		u.variables["USER"], u.variables["LOGNAME"] = name, name
	}
	if home := os.Getenv("SUDO_HOME"); home != "" {
		u.variables["HOME"] = home
	}
	// A user from a directory service is not in the files that this reads.
	if account, err := user.LookupId(id); err == nil {
		u.variables["HOME"] = account.HomeDir
		groups, _ := account.GroupIds()
		for _, group := range groups {
			if number, err := strconv.ParseUint(group, 10, 32); err == nil {
				u.Groups = append(u.Groups, uint32(number))
			}
		}
	}
	return u, nil
}

func (u *User) environment(roots []string) []string {
	own := slices.DeleteFunc(roots, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return u.variables[name] != ""
	})
	for name, value := range u.variables {
		own = append(own, name+"="+value)
	}
	return own
}
