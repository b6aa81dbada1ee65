package pcconfig

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// validate applies those of ParallelCluster's validators that need no call to AWS.
// Each goes by ParallelCluster's name for it, because that is what SuppressValidators takes.
func (n node) validate() {
	n.validateImage()
	n.validateAddresses()
	n.validateHeadNode()
	n.validateLoginNodes()
	n.validateSlurmSettings()
	n.validateQueues()
	n.validateStorage()
	n.validateDirectory()
	n.validatePrefix()
	if n.get("Scheduling", "Scheduler").text() == "awsbatch" {
		n.validateBatch()
	}
}

func (n node) suppresses(validator string) bool {
	return slices.Contains(n.Suppressed, "ALL") || slices.Contains(n.Suppressed, "type:"+validator)
}

// validatorf reports what one of ParallelCluster's validators refuses, unless it is told to skip that one.
func (n node) validatorf(validator, format string, args ...any) {
	if !n.suppresses(validator) {
		n.errorf("%s (%s)", fmt.Sprintf(format, args...), validator)
	}
}

// limitf is validatorf for an upper limit, which a release after the table's may have raised.
func (n node) limitf(validator, format string, args ...any) {
	if !n.Release.beyondTable() {
		n.validatorf(validator, format, args...)
	} else if !n.suppresses(validator) {
		n.warnf("%s, unless a release after %s allows more (%s)", fmt.Sprintf(format, args...), newestComplete, validator)
	}
}

// absent reports whether a value is sure to be missing or empty.
func (n node) absent() bool { return !n.unknown && !n.given() }

// word is a value's text, fallback for a missing one, or "" for an unknown one.
func (n node) word(fallback string) string {
	if n.absent() {
		return fallback
	}
	return n.text()
}

// number reads a whole number, and reports whether that is known.
func (n node) number(fallback int) (int, bool) {
	number, known := Count(n.value, fallback)
	return number, known && !n.unknown
}

// is reports whether a Boolean is written, with that value.
func (n node) is(wanted bool) bool {
	value, ok := parseBoolean(n.text())
	return ok && value == wanted
}

// off reports whether a Boolean that is false by default is sure to be false.
func (n node) off() bool { return n.absent() || n.is(false) }

// certainItems leaves out the items that are functions, which could come to nothing.
func (n node) certainItems() []node {
	return slices.DeleteFunc(n.items(), func(item node) bool { return item.unknown })
}

func (n node) queues() []node { return n.get("Scheduling", "SlurmQueues").certainItems() }

func (n node) validateCount(count, most int, what string) {
	if count > most {
		n.limitf("MaxCountValidator", "has %d %s, but may have at most %d", count, what, most)
	}
}

func (n node) validateNames() {
	n.validateDistinctNames()
	for _, item := range n.items() {
		name := item.get("Name")
		if name.text() == "default" || name.text() != "" && !n.matches(`[a-z][a-z0-9-]{0,24}$`, name.text()) {
			name.validatorf("NameValidator", `%q is refused; use a lower-case letter, then up to 24 lower-case letters, digits and hyphens, and not "default"`, name.text())
		}
	}
}

func (n node) validateDistinctNames() {
	for _, name := range n.repeats("Name") {
		name.validatorf("DuplicateNameValidator", "%q is used twice; rename one", name.text())
	}
}

func (n node) validateImage() {
	os := n.get("Image", "Os")
	if strings.HasPrefix(os.text(), "rocky") && n.get("Image", "CustomAmi").absent() {
		os.validatorf("OsCustomAmiValidator", "%s has no official image; build one, and give it as Image.CustomAmi", os.text())
	}
	intel := n.get("AdditionalPackages", "IntelSoftware", "IntelHpcPlatform")
	if intel.is(true) && os.text() != "" && os.text() != "centos7" {
		intel.validatorf("IntelHpcOsValidator", "is only for centos7; remove it")
	}
}

// validateAddresses covers the files that a node or the provider downloads.
func (n node) validateAddresses() {
	dev := n.get("DevSettings")
	for _, address := range []node{
		n.get("Scheduling", "SlurmSettings", "CustomSlurmSettingsIncludeFile"),
		dev.get("ClusterTemplate"), dev.get("NodePackage"), dev.get("AwsBatchCliPackage"), dev.get("Cookbook", "ChefCookbook"),
	} {
		address.validateAddress("UrlValidator")
	}
	for _, owner := range slices.Concat([]node{n.get("HeadNode")}, n.queues(), n.get("LoginNodes", "Pools").certainItems()) {
		for _, event := range []string{"OnNodeStart", "OnNodeConfigured", "OnNodeUpdated"} {
			action := owner.get("CustomActions", event)
			for _, script := range append(action.get("Sequence").items(), action) {
				script.get("Script").validateAddress("AsyncTimedUrlValidator")
			}
		}
	}
}

func (n node) validateAddress(validator string) {
	address := strings.TrimSpace(n.text())
	if address != "" && !n.isDynamic() && !n.matches(`(?i:https:)|s3://.*/`, address) {
		n.validatorf(validator, "must be an https:// or s3://BUCKET/KEY address, not a local path or another kind of address; upload the file")
	}
}

// isDynamic reports whether CloudFormation puts a stored value into the text.
func (n node) isDynamic() bool { return strings.Contains(n.text(), "{{resolve:") }

func (n node) validateHeadNode() {
	head := n.get("HeadNode")
	head.get("LocalStorage", "RootVolume").validateVolume(0)
	if settings := head.get("SharedStorageEfsSettings"); settings.certain() && head.get("SharedStorageType").word("Ebs") == "Ebs" {
		settings.validatorf("SharedStorageEfsSettingsValidator", "needs SharedStorageType: Efs")
	}
}

func (n node) validateLoginNodes() {
	pools, most := n.get("LoginNodes", "Pools"), 10
	if n.Release.Before("3.11") {
		most = 1
	}
	pools.validateNames()
	pools.validateCount(len(pools.certainItems()), most, "pools")
}

func (n node) validateDirectory() {
	service := n.get("DirectoryService")
	const label = `[\w-]+`
	if name := service.get("DomainName"); name.text() != "" && !n.matches(label+`(\.`+label+`)*$|(DC|dc)=`+label+`(,(DC|dc)=`+label+`)*$`, name.text()) {
		name.validatorf("DomainNameValidator", "%q is like neither corp.example.com nor DC=corp,DC=example,DC=com", name.text())
	}
	const withoutTLS = "ldap_auth_disable_tls_never_use_in_production"
	address := service.get("DomainAddr")
	if strings.HasPrefix(address.text(), "ldap://") && service.get("AdditionalSssdConfigs", withoutTLS).off() && !n.suppresses("DomainAddrValidator") {
		address.warnf("use ldaps://, as ldap:// needs %s: true under AdditionalSssdConfigs (DomainAddrValidator)", withoutTLS)
	}
	if provider := service.get("AdditionalSssdConfigs", "id_provider"); provider.certain() && provider.text() != "ldap" {
		provider.validatorf("AdditionalSssdConfigsValidator", "can only be ldap; remove it")
	}
	if provider := service.get("AdditionalSssdConfigs", "access_provider"); provider.certain() && provider.text() != "ldap" && service.get("LdapAccessFilter").certain() {
		provider.validatorf("AdditionalSssdConfigsValidator", "can only be ldap beside LdapAccessFilter; remove one of them")
	}
}

func (n node) validatePrefix() {
	const validator, part, longestPath, longestName = "IamResourcePrefixValidator", `[\w.,+@=-]+`, 512, 30
	prefix := n.get("Iam", "ResourcePrefix")
	pathLength := strings.LastIndex(prefix.text(), "/") + 1
	switch {
	case prefix.text() == "":
	case !n.matches(`(/`+part+`)+/|`+part+`$`, prefix.text()):
		prefix.validatorf(validator, "%q is like none of name, /path/ and /path/name", prefix.text())
	case pathLength > longestPath || len(prefix.text())-pathLength > longestName:
		prefix.validatorf(validator, "is too long: its path may have %d characters, and its name %d", longestPath, longestName)
	}
}

func (n node) validateBatch() {
	const refused = "is not for the scheduler awsbatch; remove it"
	if os := n.get("Image", "Os"); os.text() != "" && !strings.HasPrefix(os.text(), "alinux") {
		os.validatorf("SchedulerOsValidator", "the scheduler awsbatch needs alinux2 or alinux2023")
	}
	if secured := n.get("HeadNode", "Imds", "Secured"); secured.is(true) || secured.absent() {
		secured.validatorf("HeadNodeImdsValidator", "must be set to false for the scheduler awsbatch")
	}
	if sudo := n.get("DeploymentSettings", "DisableSudoAccessForDefaultUser"); sudo.is(true) {
		sudo.validatorf("SchedulerDisableSudoAccessForDefaultUserValidator", refused)
	}
	for _, storage := range n.get("SharedStorage").items() {
		if storageFamily(storage) == "FSx" {
			storage.validatorf("AwsBatchFsxValidator", refused)
		}
	}
	queues := n.get("Scheduling", "AwsBatchQueues")
	queues.validateNames()
	for _, queue := range queues.items() {
		queue.get("ComputeResources").validateNames()
		for _, resource := range queue.get("ComputeResources").items() {
			least, leastKnown := resource.get("MinvCpus").number(DefaultMinCount)
			desired, desiredKnown := resource.get("DesiredvCpus").number(least)
			most, mostKnown := resource.get("MaxvCpus").number(DefaultMaxCount)
			if leastKnown && desiredKnown && mostKnown && (least > desired || desired > most) {
				resource.validatorf("AwsBatchComputeResourceSizeValidator", "needs MinvCpus <= DesiredvCpus <= MaxvCpus, and they are %d, %d and %d", least, desired, most)
			}
		}
	}
}

func (n node) validateSlurmSettings() {
	settings := n.get("Scheduling", "SlurmSettings")
	database, external, munge := settings.get("Database"), settings.get("ExternalSlurmdbd"), settings.get("MungeKeySecretArn")
	if external.certain() && database.certain() {
		external.validatorf("ExternalSlurmdbdVsDatabaseIncompatibility", "cannot stand beside Database; keep one of them")
	}
	if external.certain() && munge.absent() {
		external.validatorf("ExternalSlurmdbdRequiresCustomMungeKey", "needs MungeKeySecretArn beside it, with the key that slurmdbd has")
	}
	if munge.text() != "" && !munge.isDynamic() && !n.matches(`[^:]*:[^:]*:secretsmanager:[^:]*:[^:]*:secret`, munge.text()) {
		munge.validatorf("ArnServiceAndResourceValidator", "must be the ARN of a secret in Secrets Manager")
	}
	if uri := database.get("Uri"); uri.text() != "" && !uri.isDynamic() {
		_, err := url.Parse("//" + strings.TrimSpace(uri.text()))
		if err != nil || strings.HasPrefix(uri.text(), "/") || strings.Contains(uri.text(), "://") {
			uri.validatorf("DatabaseUriValidator", "must be HOST or HOST:PORT, with no scheme")
		}
	}

	custom := settings.get("CustomSlurmSettings")
	if file := settings.get("CustomSlurmSettingsIncludeFile"); file.certain() && len(custom.certainItems()) > 0 {
		file.validatorf("CustomSlurmSettingsIncludeFileOnlyValidator", "cannot stand beside CustomSlurmSettings; keep one of them")
	}
	reserved := `Epilog GresTypes LaunchParameters Prolog ReconfigFlags ResumeFailProgram ResumeProgram ResumeTimeout SlurmctldHost SlurmctldLogFile
		SlurmctldParameters SlurmdLogFile SlurmUser SuspendExcNodes SuspendProgram SuspendTime TaskPlugin TreeWidth`
	if n.Release.Before("3.9") {
		reserved += " CommunicationParameters"
	}
	if database.certain() {
		reserved += " AccountingStorageHost AccountingStoragePort AccountingStorageType AccountingStorageUser JobAcctGatherType"
	}
	for _, line := range custom.certainItems() {
		line.validateSlurmLine(reserved)
	}
}

func (n node) validateSlurmLine(reserved string) {
	keys := template.Keys(n.value)
	if len(keys) == 1 { // several keys define a node or a partition of the user's own
		n.validateSlurmKeys(reserved)
	}
	for _, key := range keys {
		if name := n.get(key); strings.EqualFold(key, "NodeName") && n.matches(`.*-(st|dy)-`, name.text()) {
			name.validatorf("CustomSlurmNodeNamesValidator", "-st- and -dy- mark ParallelCluster's own nodes; choose another name")
		}
	}
}

func (n node) validateSlurmKeys(reserved string) {
	for _, key := range template.Keys(n.value) {
		if slices.Contains(strings.Fields(strings.ToLower(reserved)), strings.ToLower(key)) {
			n.get(key).validatorf("CustomSlurmSettingsValidator", "is a setting that ParallelCluster keeps to itself; remove it")
		}
	}
}
