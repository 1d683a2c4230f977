// What `/model` says, arranged for the console. Names come from a bundle, so they key Maps and never objects.

const SEPARATOR = "::";

export class Model {
  constructor(description) {
    this.description = description;
    this.id = description.model_id;
    this.classes = description.classes;

    const groupOf = new Map(
      description.groups.flatMap((group) => group.concepts.map((name) => [name, group])),
    );
    /** By name, in the model's order. `value` is the name without its group's. */
    this.concepts = new Map(
      description.concepts.map((name, index) => {
        const group = groupOf.get(name);
        const value = group ? name.slice(group.name.length + SEPARATOR.length) : name;
        return [name, { name, index, group, value, title: group ? `${group.name}: ${value}` : name }];
      }),
    );
    /** What a person checks in one step: each group, and each lone concept as a group of one. */
    this.questions = [
      ...new Set(
        description.concepts.map((name) => groupOf.get(name) ?? { name, concepts: [name], lone: true }),
      ),
    ];
    this.edges = sumOverLayers(description.edges);
  }

  /**
   * A review's checks (concept → true or false) as overrides: an exclusive group's name to its value, and any
   * other concept's to true or false. Checks made under another model that don't fit this one are left out.
   */
  overrides(checks) {
    const overrides = new Map();
    for (const [name, present] of checks) {
      const concept = this.concepts.get(name);
      if (concept?.group?.exclusive && typeof present === "boolean") {
        if (present) overrides.set(concept.group.name, concept.value);
      } else if (concept) {
        overrides.set(name, present);
      }
    }
    return overrides;
  }

  /** The reverse, for stored overrides. What no button can say, such as 0.8, stays a number. */
  checks(overrides) {
    return new Map(
      Object.entries(overrides).map(([name, value]) => {
        if (typeof value === "string") return [name + SEPARATOR + value, true];
        const isButton = value === 1 || (value === 0 && !this.concepts.get(name)?.group?.exclusive);
        return [name, isButton ? value === 1 : value];
      }),
    );
  }
}

function sumOverLayers(edges) {
  const pairs = new Map();
  for (const { source, target, weight } of edges) {
    const pair = JSON.stringify([source, target]);
    pairs.set(pair, { source, target, weight: weight + (pairs.get(pair)?.weight ?? 0) });
  }
  return [...pairs.values()].sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
}
