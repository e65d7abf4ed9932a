package policy

var parseRepository = matching(`^[^/\s]+/\S+$`, "a repository, as in github.com/acme/app")
