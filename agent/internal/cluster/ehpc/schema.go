package ehpc

import (
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// A property describes one member of ALIYUN::EHPC::Cluster.
type property struct {
	kind     jsondoc.Kind
	required bool
	// values lists the known ones. least and most bound a number, a string's length or a list's.
	values      []string
	least, most int
	// enforced says that ROS refuses what is outside values or the bounds. Otherwise they are advice.
	enforced bool
	// fields describes the items of a list of maps.
	fields schema
}

type schema map[string]property

func prepaidSpellings() []string {
	return strings.Fields("PrePaid Subscription Prepaid PrePay Prepay PREPAY PRE")
}

// clusterSchema is built on demand, so that other commands do not pay for it.
func clusterSchema() schema {
	text, needed := property{kind: jsondoc.String}, property{kind: jsondoc.String, required: true}
	flag, number := property{kind: jsondoc.Bool}, property{kind: jsondoc.Number}
	usually := func(values string) property { return property{kind: jsondoc.String, values: strings.Fields(values)} }
	only := func(values string) property {
		return property{kind: jsondoc.String, values: strings.Fields(values), enforced: true}
	}
	list := func(most int, fields schema) property {
		return property{kind: jsondoc.List, most: most, enforced: true, fields: fields}
	}
	return schema{
		"Name":        {kind: jsondoc.String, required: true, least: 2, most: 64, enforced: true},
		"Description": {kind: jsondoc.String, least: 2, most: 128, enforced: true},
		"Password":    {kind: jsondoc.String, least: 8, most: 30, enforced: true},
		"OsTag":       needed, "VSwitchId": needed,

		"EcsOrderComputeCount":        {kind: jsondoc.Number, required: true, most: 99, enforced: true},
		"EcsOrderLoginCount":          {kind: jsondoc.Number, required: true, least: 1, most: 1, enforced: true},
		"EcsOrderManagerCount":        {kind: jsondoc.Number, least: 1, most: 2},
		"EcsOrderComputeInstanceType": needed, "EcsOrderLoginInstanceType": needed, "EcsOrderManagerInstanceType": needed,

		"DeployMode":      usually("Standard Simple Tiny Advanced OneBox"),
		"SchedulerType":   usually("pbs slurm opengridscheduler deadline"),
		"AccountType":     usually("nis ldap"),
		"ImageOwnerAlias": only("system self others marketplace"),
		"VolumeType":      usually("nas"),
		"VolumeProtocol":  usually("nfs smb"),

		"EcsChargeType":       only("PostPaid PayAsYouGo PayOnDemand Postpaid PostPay Postpay POSTPAY POST " + strings.Join(prepaidSpellings(), " ")),
		"PeriodUnit":          only("Week Month Year"),
		"ComputeSpotStrategy": only("NoSpot SpotWithPriceLimit SpotAsPriceGo"),
		"Period":              number, "AutoRenewPeriod": number,

		"SystemDiskType":              usually("cloud_efficiency cloud_ssd cloud_essd"),
		"SystemDiskLevel":             usually("PL0 PL1 PL2 PL3"),
		"SystemDiskSize":              {kind: jsondoc.Number, least: 40, most: 500},
		"NetworkInterfaceTrafficMode": usually("Standard HighPerformance"),

		"Application":       list(10, schema{"Tag": needed}),
		"PostInstallScript": list(16, schema{"Url": text, "Args": text}),
		"RamNodeTypes":      list(4, nil),
		"AdditionalVolumes": list(10, schema{
			"VolumeId": needed, "VolumeMountpoint": needed, "LocalDirectory": needed, "RemoteDirectory": text, "JobQueue": text,
			"VolumeType": usually("nas"), "VolumeProtocol": usually("nfs smb"), "Location": usually("PublicCloud"),
		}),

		"HaEnable": flag, "AutoRenew": flag, "ComputeEnableHt": flag, "IsComputeEss": flag, "RemoteVisEnable": flag, "WithoutElasticIp": flag,

		"EhpcVersion": text, "ImageId": text, "KeyPairName": text, "JobQueue": text, "ZoneId": text, "SccClusterId": text,
		"SecurityGroupId": text, "SecurityGroupName": text, "RemoteDirectory": text, "VolumeId": text, "VolumeMountpoint": text,
		"ComputeSpotPriceLimit": text, "RamRoleName": text, "VpcId": text, "ResourceGroupId": text, "ClientVersion": text, "InputFileUrl": text,
	}
}

// attributes are all that Fn::GetAtt can ask of a cluster.
func attributes() []string { return []string{"ClusterId", "Name", "SecurityGroupId", "EcsInfo"} }

// nodeTypes lists the roles that a layout has, or nothing if that is not documented.
func nodeTypes(deployMode string) []string {
	switch deployMode {
	case "", "Standard":
		return []string{"scheduler", "account", "login", "compute"}
	case "Simple":
		return []string{"manager", "login", "compute"}
	case "Tiny":
		return []string{"manager", "compute"}
	}
	return nil
}
