package ready

// builtIn judges Kubernetes' own kinds. Most have no status, and are ready once they exist.
func builtIn(kind string, object fieldsOf) Verdict {
	spec, status := object.part("spec"), object.part("status")
	switch kind {
	case "Job.batch":
		return job(spec, status)
	case "Pod":
		return pod(status)
	case "ReplicaSet.apps", "ReplicationController":
		if available, wanted := status.number("availableReplicas"), spec.number("replicas"); available < wanted {
			return pending("%d of %d pods are available", available, wanted)
		}
		return observed(object, status)
	case "PodDisruptionBudget.policy":
		return observed(object, status)
	case "Service":
		if spec["type"] == "LoadBalancer" && len(status.part("loadBalancer").list("ingress")) == 0 {
			return pending("its load balancer has no address")
		}
	case "PersistentVolume":
		if phase := status.text("phase"); phase == "Pending" || phase == "Failed" {
			return pending("it is %s", phase)
		}
	case "CustomResourceDefinition.apiextensions.k8s.io":
		if verdict := needs(status, "NamesAccepted"); verdict.Missing != "" {
			return verdict
		}
		return needs(status, "Established")
	case "APIService.apiregistration.k8s.io":
		return needs(status, "Available")
	}
	return Verdict{}
}

func job(spec, status fieldsOf) Verdict {
	switch failed := status.condition("Failed"); {
	case failed.isTrue():
		return Verdict{Missing: failed.describe(), Failed: true}
	case status.condition("Complete").isTrue(), spec["suspend"] == true:
		return Verdict{}
	}
	return pending("it has not completed: %d pods are active, and %d have failed", status.number("active"), status.number("failed"))
}

func pod(status fieldsOf) Verdict {
	switch status.text("phase") {
	case "Succeeded":
		return Verdict{}
	case "Failed":
		return Verdict{Missing: "its phase is Failed", Failed: true}
	}
	for _, item := range status.list("containerStatuses") {
		container, _ := item.(map[string]any)
		if reason := fieldsOf(container).part("state", "waiting").text("reason"); reason != "" {
			return pending("the container %s is waiting: %s", container["name"], reason)
		}
	}
	if scheduled := status.condition("PodScheduled"); scheduled != nil && !scheduled.isTrue() {
		return Verdict{Missing: scheduled.describe()}
	}
	return needs(status, "Ready")
}

func needs(status fieldsOf, name string) Verdict {
	switch condition := status.condition(name); {
	case condition == nil:
		return pending("it has no condition %s yet", name)
	case !condition.isTrue():
		return Verdict{Missing: condition.describe()}
	}
	return Verdict{}
}

// observed asks whether a status, or one condition, is about the object's present spec.
func observed(object, report fieldsOf) Verdict {
	if generation := object.part("metadata").number("generation"); report.number("observedGeneration") < generation {
		return pending("its controller has not yet seen generation %d", generation)
	}
	return Verdict{}
}
