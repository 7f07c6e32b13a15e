// Shows the flame graph that the address names, or else the first. The viewer can be started only once, so choosing another loads the page again.
(async () => {
  const tabs = [...document.querySelectorAll('nav a')];
  const wanted = new URLSearchParams(location.search).get('type');
  const tab = tabs.find(t => t.dataset.type === wanted) ?? tabs[0];
  if (tab) {
    tab.setAttribute('aria-current', 'true');
    document.getElementById('caption').textContent = tab.dataset.caption;
    document.getElementById('reset').href = tab.href;
  }
  if (tab?.dataset.packed) {
    const binary = atob(tab.dataset.packed.replaceAll('-', '+').replaceAll('_', '/'));
    const bytes = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
    const script = document.createElement('script');
    script.textContent = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip'))).text();
    document.body.append(script);
  }
  if (location.hash) {
    document.getElementById('graphs')?.scrollIntoView();
  }
  document.body.classList.add('ready');
})();
