// Renders a tree of [tag, attributes, children]. Vue patches the page in place, which preserves focus and scroll position.
import { h } from "vue";

export default {
  props: { tree: String },
  emits: ["dispatch"],
  computed: {
    root() {
      return JSON.parse(this.tree);
    },
  },
  methods: {
    renderNode(node) {
      if (typeof node === "string") return node;
      const [tag, { click, ...attributes }, children] = node;
      if (click) attributes.onClick = () => this.$emit("dispatch", { handler: click[0], argument: click[1] });
      return h(tag, attributes, children.map(this.renderNode));
    },
  },
  render() {
    return this.renderNode(this.root);
  },
};
